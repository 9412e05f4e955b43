#pragma once

#include "core/data/readers/readers.h"

namespace halay::readers {

/// The folders that hold an image data set's splits. If it has none, its subfolders are the
/// classes.
struct ImageLayout {
  std::optional<Path> train;
  std::optional<Path> validation;
  std::optional<Path> test;

  bool has_splits() const { return train || validation || test; }
};

/// Throws InputError if the folders could be splits as well as classes.
ImageLayout find_layout(const Path& folder, const Request& request);

/// Returns whether the file has the extension or the signature of any image format. Such a file
/// must decode, so that no image is skipped silently.
bool is_meant_as_image(const Path& file);

/// Calls `visit` with the listing of `folder` and of each folder below it, and stops as soon as
/// `visit` returns false. Returns false if it stopped early.
bool walk(const Path& folder, const std::function<bool(const Listing&)>& visit, int depth = 0);

/// Returns the folder's name in Unicode's composed form (NFC), which is how a user would type it.
std::string name_of(const Path& folder);

}  // namespace halay::readers
