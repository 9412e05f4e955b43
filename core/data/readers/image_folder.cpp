#include <algorithm>
#include <set>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/image_files.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"

namespace halay::readers {
namespace {

constexpr int kDeepestFolder = 16;

/// A file that is named like any image must decode, so none is dropped unseen. Others are looked
/// at.
bool is_meant_as_image(const Path& file) {
  static const std::set<std::string> extensions{".jpg",  ".jpeg", ".jpe", ".jfif", ".png",
                                                ".bmp",  ".gif",  ".tif", ".tiff", ".webp",
                                                ".heic", ".avif", ".ppm", ".pgm"};
  if (extensions.contains(lower_case(file.extension().string()))) return true;
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) return false;
  std::string start(4, '\0');
  File::open_to_read(file).read(std::as_writable_bytes(std::span(start)));
  return is_image(start);
}

std::string name_of(const Path& folder) { return composed(folder.filename().string()); }

std::optional<Path> find_folder(const Listing& listing, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (const Path& folder : listing.folders) {
      if (lower_case(name_of(folder)) == name) return folder;
    }
  }
  return std::nullopt;
}

/// The images of one split.
struct Scan {
  ImageFiles files;
  Labels labels;
  std::int64_t strays = 0;
  /// The first image that lies in no class's folder.
  std::string loose;

  Scan(const Path& root, const Path& folder) : files{root}, labels{.source = folder} {
    Listing listing = list_folder(folder);
    add(listing.files);
    if (!files.names.empty()) loose = files.names[0];
    std::stable_sort(
        listing.folders.begin(), listing.folders.end(),
        [](const Path& left, const Path& right) { return name_of(left) < name_of(right); });
    for (const Path& of_class : listing.folders) {
      add_tree(of_class, 0);
      labels.values.resize(files.names.size(), static_cast<double>(labels.names.size()));
      labels.names.push_back(name_of(of_class));
    }
  }

  void add(const std::vector<Path>& candidates) {
    const std::size_t prefix = (files.root / "").native().size();
    for (const Path& file : candidates) {
      if (is_meant_as_image(file)) {
        files.names.push_back(file.native().substr(prefix));
      } else {
        ++strays;
      }
    }
  }

  void add_tree(const Path& folder, int depth) {
    if (depth > kDeepestFolder)
      reject_file(folder, "lies more than 16 folders deep; does a link lead back up?");
    const Listing listing = list_folder(folder);
    add(listing.files);
    for (const Path& inner : listing.folders) add_tree(inner, depth + 1);
  }

  RawSplit finish(const Shape& shape, const Request& request) && {
    const Path source = labels.source;
    if (files.names.empty()) reject_file(source, "holds no images");
    if (request.labels && !loose.empty())
      reject_file(files.root / loose, "lies in no class's folder, so it has no label");
    if (strays > 0)
      log::info(fmt::format("{}: passing over {} that are not images", source.string(),
                            counted(strays, "file")));
    const DatasetPointer samples = image_samples(std::move(files), shape);
    labels.place = [samples](std::size_t index) {
      return samples->name_of(static_cast<std::int64_t>(index));
    };
    return {source, samples, std::move(labels)};
  }
};

}  // namespace

std::optional<RawData> read_image_folder(const Path& folder, const Request& request) {
  const Listing listing = list_folder(folder);
  std::optional<Path> train = find_folder(listing, {"train", "training"});
  const std::optional<Path> test =
      find_folder(listing, {"test", "val", "valid", "validation", "testing"});
  const bool has_splits = train || test;
  // One folder alone is a wrapper, not a class.
  if (!has_splits && request.labels && listing.folders.size() == 1 && listing.files.empty())
    return std::nullopt;
  if (!has_splits) train = folder;

  // The training split settles the shape and the classes, where no model has.
  std::optional<Scan> train_scan;
  std::optional<Scan> test_scan;
  if (train && (request.wants_train(test.has_value()) || !request.options.known))
    train_scan.emplace(folder, *train);
  if (test) test_scan.emplace(folder, *test);
  const Scan& first = train_scan ? *train_scan : test_scan.value();
  if (first.files.names.empty() && !has_splits) return std::nullopt;
  if (first.files.names.empty()) reject_file(first.labels.source, "holds no images");
  const Shape shape = choose_image_shape(first.files, request.options);

  RawData data;
  if (train_scan) data.train = std::move(*train_scan).finish(shape, request);
  if (test_scan) data.test = std::move(*test_scan).finish(shape, request);
  return data;
}

RawData read_one_image(const Path& path, const Request& request) {
  if (request.labels)
    reject_file(path, "is one image; give a folder that has a folder for each class");
  ImageFiles files{path.parent_path(), {path.filename().string()}};
  const Shape shape = choose_image_shape(files, request.options);
  return {.train = RawSplit{path, image_samples(std::move(files), shape)}};
}

}  // namespace halay::readers
