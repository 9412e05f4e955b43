#pragma once

#include <optional>
#include <span>

#include "core/data/readers/readers.h"

// A program can hold its data in memory, in place of naming files. It keeps that memory alive and
// unchanged while the data is in use, so nothing is copied.
namespace halay::readers {

struct HeldArray {
  /// Errors name the array by this.
  std::string name;
  /// The items in row-major order, or image files one after another.
  std::span<const std::byte> bytes;
  ArrayLayout layout;
  /// If this is not empty, `bytes` has JPEG and PNG files, which end at these offsets.
  std::span<const std::int64_t> file_ends;
};

struct HeldSplit {
  HeldArray inputs;
  std::optional<HeldArray> targets;
};

struct HeldData {
  HeldSplit train;
  std::optional<HeldSplit> validation;
};

/// Gives the samples that the same arrays in .npy files, or the same images in a folder, would.
RawData read_held(const HeldData& data, const Request& request);

}  // namespace halay::readers
