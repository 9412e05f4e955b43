#pragma once

#include <string>

namespace halay::models {

/// The parts of a list such as "crop,flip".
struct AugmentationChoice {
  bool crop = false;
  bool flip = false;
  bool resized_crop = false;
  bool normalize = false;

  /// Throws an InputError that says what a list may hold.
  static AugmentationChoice parse(const std::string& list);
};

}  // namespace halay::models
