#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/idx.h"
#include "core/data/readers/readers.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// The two files of one split.
struct IdxPair {
  Path images;
  Path labels;
};

/// Normalises a file's name. Download mirrors and unpacking tools spell the names in several ways,
/// such as "train-images.idx3-ubyte".
std::string plain_name(const Path& path) {
  std::string name = lower_case(path.filename().string());
  std::replace_if(
      name.begin(), name.end(), [](char letter) { return letter == '.' || letter == '_'; }, '-');
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  return name;
}

std::optional<Path> find_file(const std::vector<Path>& files,
                              const std::vector<std::string>& splits, std::string_view content) {
  std::optional<Path> found;
  for (const Path& file : files) {
    const std::string name = plain_name(file);
    const auto matches = [&](const std::string& split) {
      return name.ends_with(fmt::format("{}-{}-ubyte", split, content));
    };
    if (std::none_of(splits.begin(), splits.end(), matches)) continue;
    if (found && plain_name(*found) != name) {
      reject_file(file.parent_path(),
                  fmt::format("holds both {} and {}; keep one data set in a folder",
                              found->filename().string(), file.filename().string()));
    }
    // If a file is there both gzipped and unpacked, the unpacked one is used, as it reads faster.
    if (!found || found->extension() == ".gz") found = file;
  }
  return found;
}

std::optional<IdxPair> find_pair(const std::vector<Path>& files,
                                 const std::vector<std::string>& splits) {
  const std::optional<Path> images = find_file(files, splits, "images-idx3");
  const std::optional<Path> labels = find_file(files, splits, "labels-idx1");
  if (images && labels) return IdxPair{*images, *labels};
  if (images) reject_file(*images, fmt::format("has no {}-labels-idx1-ubyte beside it", splits[0]));
  if (labels) reject_file(*labels, fmt::format("has no {}-images-idx3-ubyte beside it", splits[0]));
  return std::nullopt;
}

RawSplit read_pair(const IdxPair& files) {
  IdxArray labels = read_idx(files.labels);
  if (labels.shape.empty() || element_count(labels.shape) != labels.shape[0]) {
    reject_file(files.labels, fmt::format("holds {} values, not one label for each image",
                                          shape_text(labels.shape)));
  }
  IdxArray images = read_idx(files.images);
  if (images.shape.size() != 3 && images.shape.size() != 4) {
    reject_file(files.images, fmt::format("holds {} values, not count x height x width",
                                          shape_text(images.shape)));
  }
  if (images.values.empty()) reject_file(files.images, "holds no pixels");
  if (images.shape[0] != labels.shape[0]) {
    reject_file(files.labels,
                fmt::format("holds {}, but {} holds {}", counted(labels.shape[0], "label"),
                            files.images.filename().string(), counted(images.shape[0], "image")));
  }
  images.shape.resize(4, 1);
  return {files.images,
          array_source(std::move(images.values), {images.shape.begin() + 1, images.shape.end()}),
          {.source = files.labels,
           .values = std::vector<double>(labels.values.begin(), labels.values.end())}};
}

}  // namespace

std::optional<RawData> read_idx_folder(const Path& folder, const Request& request) {
  const std::vector<Path> files = list_folder(folder).files;
  const std::optional<IdxPair> train = find_pair(files, {"train"});
  const std::optional<IdxPair> test = find_pair(files, {"t10k", "test"});
  const std::optional<IdxPair> validation = request.continues_format_1()
                                                ? std::nullopt
                                                : find_pair(files, {"val", "valid", "validation"});
  if (!train && !validation && !test) return std::nullopt;
  RawData data;
  if (train && request.wants_train(validation || test)) data.train = read_pair(*train);
  if (validation) data.validation = read_pair(*validation);
  if (test) data.test = read_pair(*test);
  return data;
}

}  // namespace halay::readers
