#include "core/data/readers/image_layout.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/image_codec.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

using Split = std::optional<Path> ImageLayout::*;

struct SplitName {
  const char* word;
  Split split;
};

/// The order matters to data format 1, which takes the first of these names that it finds.
constexpr std::array<SplitName, 7> kSplitNames{{{"train", &ImageLayout::train},
                                                {"training", &ImageLayout::train},
                                                {"test", &ImageLayout::test},
                                                {"val", &ImageLayout::validation},
                                                {"valid", &ImageLayout::validation},
                                                {"validation", &ImageLayout::validation},
                                                {"testing", &ImageLayout::test}}};

/// Returns the split that a word in the folder's name refers to, as in "training_set" or
/// "seg_test". Returns null if no word does.
Split split_named_by(const Path& folder) {
  std::string name = lower_case(name_of(folder));
  std::replace_if(
      name.begin(), name.end(), [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  if (name == "dev") return &ImageLayout::validation;
  for (const std::string& word : split_list(name, ' ')) {
    for (const auto& [stem, split] : kSplitNames) {
      for (const char* ending : {"", "set", "data", "dataset", "images"}) {
        if (word == std::string(stem) + ending) return split;
      }
    }
  }
  return nullptr;
}

bool holds_images(const Path& folder) {
  return !walk(folder, [](const Listing& listing) {
    return std::none_of(listing.files.begin(), listing.files.end(), is_meant_as_image);
  });
}

std::set<std::string> subfolders_of(const Path& folder) {
  std::set<std::string> names;
  for (const Path& inner : list_folder(folder).folders) names.insert(name_of(inner));
  return names;
}

/// Skips an inner folder of the same name, as archives often unpack to seg_train/seg_train/.
Path unwrapped(const Path& folder) {
  const Listing listing = list_folder(folder);
  const bool wraps =
      listing.folders.size() == 1 && listing.folders[0].filename() == folder.filename();
  return wraps ? listing.folders[0] : folder;
}

ImageLayout format_1_layout(const Listing& listing) {
  ImageLayout layout;
  for (const auto& [word, split] : kSplitNames) {
    for (const Path& folder : listing.folders) {
      const bool is_taken = split == &ImageLayout::train ? layout.train.has_value()
                                                         : layout.validation || layout.test;
      if (!is_taken && lower_case(name_of(folder)) == word) layout.*split = folder;
    }
  }
  return layout;
}

[[noreturn]] void reject_layout(const Path& folder, const Path& split, const Path& other) {
  reject_file(folder,
              fmt::format("{} may be a split or a class, since {} beside it has images too; "
                          "give each split's folder to --data, --validation-data and "
                          "--test-data, or rename the class",
                          quoted_start(name_of(split)), quoted_start(name_of(other))));
}

/// Decides whether the folders in `named`, which have the names of splits, really are splits. They
/// stand beside the image folders `others`, so they count as classes unless their subfolders show
/// otherwise. Throws InputError if the layout is ambiguous.
bool are_splits(const Path& folder, const std::vector<Path>& named,
                const std::vector<Path>& others) {
  const std::set<std::string> classes = subfolders_of(unwrapped(named[0]));
  if (classes.size() < 2) return false;
  bool are_all_flat = true;
  for (const Path& other : others) {
    const std::set<std::string> inner = subfolders_of(unwrapped(other));
    const bool has_classes = std::any_of(inner.begin(), inner.end(),
                                         [&](const auto& name) { return classes.contains(name); });
    if (has_classes || (!inner.empty() && named.size() > 1)) reject_layout(folder, named[0], other);
    are_all_flat = are_all_flat && inner.empty();
  }
  if (named.size() == 1 && others.size() == 1 && are_all_flat)
    reject_layout(folder, named[0], others[0]);
  return named.size() > 1;
}

/// Returns whether the only subfolder just wraps the splits, as "train_test_split" wraps "train"
/// and "test".
bool is_wrapper(const Listing& listing) {
  if (listing.folders.size() != 1) return false;
  const std::vector<Path> inner = list_folder(unwrapped(listing.folders[0])).folders;
  return !inner.empty() && std::all_of(inner.begin(), inner.end(), split_named_by);
}

ImageLayout layout_of(const Path& folder, const Listing& listing) {
  std::vector<Path> named;
  std::vector<Path> others;
  for (const Path& inner : listing.folders)
    (split_named_by(inner) != nullptr ? named : others).push_back(inner);
  if (named.empty() || is_wrapper(listing)) return {};
  std::erase_if(others, [](const Path& other) { return !holds_images(other); });
  // The folder with the most subfolders goes first, because it shows the classes best.
  std::stable_sort(named.begin(), named.end(), [](const Path& left, const Path& right) {
    return subfolders_of(unwrapped(left)).size() > subfolders_of(unwrapped(right)).size();
  });
  if (!others.empty() && !are_splits(folder, named, others)) return {};
  const auto loose = std::find_if(listing.files.begin(), listing.files.end(), is_meant_as_image);
  if (loose != listing.files.end() && subfolders_of(named[0]).empty()) return {};
  if (loose != listing.files.end()) others.push_back(*loose);

  ImageLayout layout;
  for (const Path& inner : named) {
    std::optional<Path>& place = layout.*split_named_by(inner);
    // Two folders that name the same split, such as "freight_train" and "steam_train", are classes
    // if they have no subfolders.
    if (place && subfolders_of(named[0]).empty()) return {};
    if (place) reject_layout(folder, *place, inner);
    place = unwrapped(inner);
  }
  for (const Path& other : others)
    log::info(fmt::format("{}: is not part of any split, so it is skipped", other.string()));
  return layout;
}

}  // namespace

ImageLayout find_layout(const Path& folder, const Request& request) {
  const Listing listing = list_folder(folder);
  if (request.continues_format_1()) return format_1_layout(listing);
  try {
    return layout_of(folder, listing);
  } catch (const InputError&) {
    // Weights of data format 1 were trained on this layout under that format's rules, so those
    // rules still apply to them.
    if (request.format() > 1) throw;
    return format_1_layout(listing);
  }
}

bool is_meant_as_image(const Path& file) {
  static const std::vector<std::string> extensions = split_list(
      ".apng,.arw,.avif,.bmp,.cr2,.cr3,.dcm,.dib,.dng,.exr,.fits,.gif,.hdr,.heic,.heif,.ico,.j2k,"
      ".jfif,.jp2,.jpe,.jpeg,.jpf,.jpg,.jpx,.jxl,.nef,.nii,.orf,.pbm,.pcx,.pgm,.png,.pnm,.ppm,.psd,"
      ".raf,.rw2,.svg,.tga,.tif,.tiff,.webp");
  if (std::binary_search(extensions.begin(), extensions.end(),
                         lower_case(file.extension().string())))
    return true;
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) return false;
  using namespace std::string_view_literals;
  const std::string start = first_bytes(file, 12);
  return is_image(start) || start.starts_with("GIF8") || start.starts_with("II*\0"sv) ||
         start.starts_with("MM\0*"sv) || start.ends_with("WEBP") || start.ends_with("ftypheic") ||
         start.ends_with("ftypavif") || start.find("jP  ") == 4;
}

bool walk(const Path& folder, const std::function<bool(const Listing&)>& visit, int depth) {
  constexpr int kDeepestFolder = 16;
  if (depth > kDeepestFolder)
    reject_file(folder, "lies more than 16 folders deep; does a link lead back up?");
  const Listing listing = list_folder(folder);
  return visit(listing) &&
         std::all_of(listing.folders.begin(), listing.folders.end(),
                     [&](const Path& inner) { return walk(inner, visit, depth + 1); });
}

std::string name_of(const Path& folder) { return composed(folder.filename().string()); }

}  // namespace halay::readers
