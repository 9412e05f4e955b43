#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/image_files.h"
#include "core/data/readers/image_layout.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// The images and labels found in one split's folder.
struct Scan {
  Path root;
  /// The images' paths below `root`, and their classes.
  std::vector<std::string> names;
  std::vector<double> classes;
  Labels labels;
  /// The files that are skipped: those that are not images, and hidden images.
  std::vector<Path> non_images;
  std::vector<Path> hidden;
  /// The first image that is not inside a class's folder.
  std::string loose;
  /// The first file of a class's folder that holds files but no images.
  Path file_in_imageless_class;

  Scan(Path top, const Path& folder) : root(std::move(top)), labels{.source = folder} {
    Listing listing = list_folder(folder);
    add(listing);
    if (!names.empty()) loose = names[0];
    std::stable_sort(
        listing.folders.begin(), listing.folders.end(),
        [](const Path& left, const Path& right) { return name_of(left) < name_of(right); });
    for (const Path& of_class : listing.folders) {
      const std::size_t images_before = names.size();
      const std::size_t non_images_before = non_images.size();
      walk(of_class, [&](const Listing& inner) { return add(inner), true; });
      if (names.size() == images_before && non_images.size() > non_images_before)
        file_in_imageless_class = non_images[non_images_before];
      classes.resize(names.size(), static_cast<double>(labels.names.size()));
      labels.names.push_back(name_of(of_class));
    }
  }

  void add(const Listing& listing) {
    const std::size_t prefix = (root / "").native().size();
    for (const Path& file : listing.files) {
      if (is_meant_as_image(file)) {
        names.push_back(file.native().substr(prefix));
      } else {
        non_images.push_back(file);
      }
    }
    for (const Path& file : listing.hidden) {
      // macOS stores a file's attributes in a second file, whose name has the prefix "._".
      if (!name_of(file).starts_with("._") && is_meant_as_image(file)) hidden.push_back(file);
    }
  }

  /// Returns whether this split has no labels. Competitions publish test images either loose, or in
  /// one folder whose name is not a class of `train`.
  bool is_unlabelled_beside(const Scan& train) const {
    const std::vector<std::string>& known = train.labels.names;
    return labels.names.empty() ||
           (labels.names.size() == 1 &&
            !std::binary_search(known.begin(), known.end(), labels.names[0]));
  }

  RawSplit finish(const Request& request) && {
    const Path source = labels.source;
    if (names.empty()) reject_file(source, "holds no images");
    if (request.labels && !loose.empty())
      reject_file(root / loose, "is not in a class's folder, so it has no label");
    if (request.labels && !file_in_imageless_class.empty() && !request.continues_format_1()) {
      reject_file(
          file_in_imageless_class,
          "is not a JPEG or PNG image, nor is any other file of its class; convert them, or "
          "move the folder away");
    }
    log_skipped(non_images, "file that is not an image", "files that are not images");
    log_skipped(hidden, "hidden image", "hidden images");
    const ImageFilesPointer files = loose_images(root, std::move(names));
    labels.values = std::move(classes);
    labels.place = [files](std::size_t index) {
      return files->name_of(static_cast<std::int64_t>(index));
    };
    return {source, image_source(files), std::move(labels)};
  }

  void log_skipped(const std::vector<Path>& paths, std::string_view one,
                   std::string_view several) const {
    if (paths.empty()) return;
    log::info(fmt::format("{}: skipping {} {}, such as {}", labels.source.string(), paths.size(),
                          paths.size() == 1 ? one : several,
                          std::min_element(paths.begin(), paths.end())->filename().string()));
  }
};

/// Recognises data sets whose images keep their class when flipped, by CIFAR-10's class names or by
/// ImageNet's ids, such as n01440764.
bool are_known_to_mirror(const std::vector<std::string>& classes) {
  return classes == split_list("airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck") ||
         std::all_of(classes.begin(), classes.end(), [](const std::string& name) {
           return name.size() == 9 && name[0] == 'n' && number_in_name(name.substr(1));
         });
}

}  // namespace

std::optional<RawData> read_image_folder(const Path& folder, const Request& request) {
  const ImageLayout layout = find_layout(folder, request);
  // A single subfolder only wraps the data, unless it is a class that the weights know.
  if (const Listing listing = list_folder(folder);
      !layout.has_splits() && request.labels && listing.folders.size() == 1 &&
      listing.files.empty() && (request.train || !list_folder(listing.folders[0]).folders.empty()))
    return std::nullopt;

  const auto scan = [&](const std::optional<Path>& split) {
    return split ? std::optional<Scan>(std::in_place, folder, *split) : std::nullopt;
  };
  std::optional<Scan> validation = scan(layout.validation);
  std::optional<Scan> test = scan(layout.test);
  // The training split must also be scanned if no saved model gives the shape and the classes.
  const auto has_classes = [](const std::optional<Scan>& split) {
    return !split || split->labels.names.size() > 1;
  };
  const bool needs_train = request.wants_train(validation || test) || !request.options.known ||
                           (request.labels && (!has_classes(validation) || !has_classes(test)));
  std::optional<Scan> train = !layout.has_splits() ? scan(folder)
                              : needs_train        ? scan(layout.train)
                                                   : std::nullopt;
  if (!layout.has_splits() && train->names.empty()) return std::nullopt;

  RawData data;
  for (const auto& [found, split] :
       {std::pair(&validation, &data.validation), {&test, &data.test}}) {
    if (!*found) continue;
    if (request.labels && train && (*found)->is_unlabelled_beside(*train)) {
      log::info(
          fmt::format("{}: has no folder for any class of the training split, so it is skipped",
                      (*found)->labels.source.string()));
    } else {
      *split = std::move(**found).finish(request);
    }
  }
  if (train) {
    data.can_mirror = are_known_to_mirror(train->labels.names);
    data.train = std::move(*train).finish(request);
  }
  return data;
}

RawData read_one_image(const Path& path, const Request& request) {
  if (request.labels)
    reject_file(path, "is one image; give a folder that has a folder for each class");
  return {.train = RawSplit{
              path, image_source(loose_images(path.parent_path(), {path.filename().string()}))}};
}

}  // namespace halay::readers
