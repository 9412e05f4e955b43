#include "core/data/readers/shards.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/archive.h"
#include "core/data/readers/shard_images.h"
#include "core/data/split_names.h"

namespace halay::readers {
namespace {

RawSplit split_of(const std::vector<Path>& shards, const Path& folder, const Request& request) {
  const Path source = shards.size() == 1 ? shards[0] : folder;
  return {.source = source,
          .outline = outline_of_shards(shards),
          .finish = [=, needs_labels = request.labels](RawSplit& split, const Workers& workers) {
            const IndexedShards indexed = index_shards(shards, folder, workers);
            const ImageFilesPointer& images = indexed.images;
            workers.together([&] {
              if (images->size() == 0) reject_file(source, "holds no .jpg or .png files");
              const double* lacking = std::find_if(indexed.labels.begin(), indexed.labels.end(),
                                                   [](double label) { return std::isnan(label); });
              if (!needs_labels || lacking == indexed.labels.end()) return;
              reject_file(folder / images->name_of(lacking - indexed.labels.begin()),
                          "has no label of its own; a sample is exactly one image and one .cls "
                          "file of the same name, "
                          "next to each other");
            });
            split.samples = image_source(images);
            if (!needs_labels) return;
            split.labels = {
                .source = source, .values = indexed.labels, .place = [images](std::size_t index) {
                  return images->name_of(static_cast<std::int64_t>(index));
                }};
          }};
}

}  // namespace

bool is_shard(const Path& path, bool labels) {
  constexpr std::size_t kMembers = 16;
  const std::vector<std::string> names = first_members(path, kMembers);
  return std::any_of(names.begin(), names.end(), labels ? is_label_member : is_image_member);
}

RawData read_shards(const std::vector<Path>& shards, const Path& folder, const Request& request) {
  std::map<Role, std::vector<Path>> by_role;
  for (const Path& shard : shards)
    by_role[role_in(shard.lexically_relative(folder))].push_back(shard);
  if (by_role.contains(Role::kUnnamed) && by_role.contains(Role::kTrain)) {
    reject_file(by_role[Role::kUnnamed][0],
                "names no split, as other shards beside it do; put train, val or test in its name, "
                "or move it away");
  }
  // Shards of one kind are the whole data, as those of a folder that the user names are.
  std::vector<Path> train =
      by_role.size() == 1 ? shards
                          : by_role[by_role.contains(Role::kTrain) ? Role::kTrain : Role::kUnnamed];
  if (train.size() == shards.size()) by_role.clear();

  RawData data;
  if (by_role.contains(Role::kValidation))
    data.validation = split_of(by_role[Role::kValidation], folder, request);
  if (const auto test = by_role.find(Role::kTest); test != by_role.end()) {
    if (!request.labels || is_shard(test->second[0], true)) {
      data.test = split_of(test->second, folder, request);
    } else {
      log::info(fmt::format("{}: has no .cls files, so the test split is skipped",
                            test->second[0].string()));
    }
  }
  if (!train.empty() && request.wants_train(data.validation || data.test))
    data.train = split_of(train, folder, request);
  return data;
}

std::vector<Path> expand_range(const Path& pattern) {
  constexpr std::int64_t kMostShards = 1 << 20;
  const std::string& text = pattern.native();
  const std::size_t open = text.rfind('{');
  const std::size_t dots = text.find("..", open);
  const std::size_t close = text.find('}', dots);
  const auto number_between = [&](std::size_t begin, std::size_t end) {
    std::int64_t number = -1;
    return std::from_chars(&text[begin], &text[end], number).ptr == &text[end] ? number : -1;
  };
  if (close == std::string::npos) return {};
  const std::int64_t first = number_between(open + 1, dots);
  const std::int64_t last = number_between(dots + 2, close);
  if (first < 0 || last < first) return {};
  if (last - first >= kMostShards)
    reject_file(pattern, fmt::format("names over {} shards", kMostShards));
  std::vector<Path> paths;
  for (std::int64_t count = 0; count <= last - first; ++count)
    paths.emplace_back(fmt::format("{}{:0{}}{}", text.substr(0, open), first + count,
                                   dots - open - 1, text.substr(close + 1)));
  return paths;
}

}  // namespace halay::readers
