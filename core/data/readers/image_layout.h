#pragma once

#include "core/data/readers/readers.h"

namespace halay::readers {

/// Where a folder of images keeps its splits. Without any, its folders are classes.
struct ImageLayout {
  std::optional<Path> train;
  std::optional<Path> validation;
  std::optional<Path> test;

  bool has_splits() const { return train || validation || test; }
};

/// Throws InputError if the folders could be splits as well as classes.
ImageLayout find_layout(const Path& folder, const Request& request);

/// A file that is named like any image, or begins like one, must decode, so none is dropped unseen.
bool is_meant_as_image(const Path& file);

/// Calls `visit` with the listing of `folder` and of each folder below it, until it returns false.
/// Returns whether it never did.
bool walk(const Path& folder, const std::function<bool(const Listing&)>& visit, int depth = 0);

/// As it would be typed.
std::string name_of(const Path& folder);

}  // namespace halay::readers
