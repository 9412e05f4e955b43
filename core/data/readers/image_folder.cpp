#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/image_files.h"
#include "core/data/readers/image_layout.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// The images of one split.
struct Scan {
  ImageFiles files;
  Labels labels;
  /// Files that are no images, and images that are hidden.
  std::vector<Path> strays;
  std::vector<Path> hidden;
  /// The first image that lies in no class's folder.
  std::string loose;
  /// The first file of a folder that has files but no images.
  Path in_barren_folder;

  Scan(const Path& root, const Path& folder) : files{root}, labels{.source = folder} {
    Listing listing = list_folder(folder);
    add(listing);
    if (!files.names.empty()) loose = files.names[0];
    std::stable_sort(
        listing.folders.begin(), listing.folders.end(),
        [](const Path& left, const Path& right) { return name_of(left) < name_of(right); });
    for (const Path& of_class : listing.folders) {
      const std::size_t images_before = files.names.size();
      const std::size_t strays_before = strays.size();
      walk(of_class, [&](const Listing& inner) { return add(inner), true; });
      if (files.names.size() == images_before && strays.size() > strays_before)
        in_barren_folder = strays[strays_before];
      labels.values.resize(files.names.size(), static_cast<double>(labels.names.size()));
      labels.names.push_back(name_of(of_class));
    }
  }

  void add(const Listing& listing) {
    const std::size_t prefix = (files.root / "").native().size();
    for (const Path& file : listing.files) {
      if (is_meant_as_image(file)) {
        files.names.push_back(file.native().substr(prefix));
      } else {
        strays.push_back(file);
      }
    }
    for (const Path& file : listing.hidden) {
      // macOS keeps a file's attributes in one that is named like it, after "._".
      if (!name_of(file).starts_with("._") && is_meant_as_image(file)) hidden.push_back(file);
    }
  }

  /// Competitions publish a test split so: loose, or in one folder that is no class.
  bool is_unlabelled_beside(const Scan& train) const {
    const std::vector<std::string>& classes = train.labels.names;
    return labels.names.empty() ||
           (labels.names.size() == 1 &&
            !std::binary_search(classes.begin(), classes.end(), labels.names[0]));
  }

  RawSplit finish(const Request& request) && {
    const Path source = labels.source;
    if (files.names.empty()) reject_file(source, "holds no images");
    if (request.labels && !loose.empty())
      reject_file(files.root / loose, "lies in no class's folder, so it has no label");
    if (request.labels && !in_barren_folder.empty() && !request.continues_format_1()) {
      reject_file(
          in_barren_folder,
          "is not a JPEG or PNG image, nor is any other file of its class; convert them, or "
          "move the folder away");
    }
    log_passed_over(strays, "file that is no image", "files that are no images");
    log_passed_over(hidden, "hidden image", "hidden images");
    labels.place = [names = std::make_shared<std::vector<std::string>>(files.names)](
                       std::size_t index) { return (*names)[index]; };
    return {source, image_source(std::move(files)), std::move(labels)};
  }

  void log_passed_over(const std::vector<Path>& paths, std::string_view one,
                       std::string_view several) const {
    if (paths.empty()) return;
    log::info(fmt::format("{}: passing over {} {}, such as {}", labels.source.string(),
                          paths.size(), paths.size() == 1 ? one : several,
                          std::min_element(paths.begin(), paths.end())->filename().string()));
  }
};

/// CIFAR-10's classes, or ImageNet's ids such as n01440764.
bool are_known_to_mirror(const std::vector<std::string>& classes) {
  return classes == split_list("airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck") ||
         std::all_of(classes.begin(), classes.end(), [](const std::string& name) {
           return name.size() == 9 && name[0] == 'n' && number_in_name(name.substr(1));
         });
}

}  // namespace

std::optional<RawData> read_image_folder(const Path& folder, const Request& request) {
  const ImageLayout layout = find_layout(folder, request);
  // One folder alone is a wrapper, unless it is a class that the weights know.
  if (const Listing listing = list_folder(folder);
      !layout.has_splits() && request.labels && listing.folders.size() == 1 &&
      listing.files.empty() && (request.train || !list_folder(listing.folders[0]).folders.empty()))
    return std::nullopt;

  const auto scan = [&](const std::optional<Path>& split) {
    return split ? std::optional<Scan>(std::in_place, folder, *split) : std::nullopt;
  };
  std::optional<Scan> validation = scan(layout.validation);
  std::optional<Scan> test = scan(layout.test);
  // The training split settles the shape and the classes, where no model has.
  const auto has_classes = [](const std::optional<Scan>& split) {
    return !split || split->labels.names.size() > 1;
  };
  const bool needs_train = request.wants_train(validation || test) || !request.options.known ||
                           (request.labels && (!has_classes(validation) || !has_classes(test)));
  std::optional<Scan> train = !layout.has_splits() ? scan(folder)
                              : needs_train        ? scan(layout.train)
                                                   : std::nullopt;
  if (!layout.has_splits() && train->files.names.empty()) return std::nullopt;

  RawData data;
  for (const auto& [found, split] :
       {std::pair(&validation, &data.validation), {&test, &data.test}}) {
    if (!*found) continue;
    if (request.labels && train && (*found)->is_unlabelled_beside(*train)) {
      log::info(
          fmt::format("{}: has no folder for any class of the training split, and is passed over",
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
  return {.train = RawSplit{path, image_source({path.parent_path(), {path.filename().string()}})}};
}

}  // namespace halay::readers
