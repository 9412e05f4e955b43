#pragma once

#include <array>
#include <cmath>

#include "core/data/readers/array.h"
#include "core/data/readers/source.h"

namespace halay::readers {

struct ValueRange {
  float least = INFINITY;
  float most = -INFINITY;
  bool whole = true;
  /// An index stores this struct, so all its bytes are set.
  std::array<char, 3> padding{};

  void add(std::span<const float> values);

  /// Returns whether the values lie between 0 and 255, and have not been scaled down already.
  bool is_of_bytes() const { return least >= 0 && most > 2 && most <= 255; }
};

/// An array's samples, before any scaling.
struct PlainSamples {
  DatasetPointer samples;
  /// Whether the file stores the values as integers, and as unsigned bytes.
  bool is_integer = false;
  bool is_bytes = false;
  /// Samples on the disk have these from their index, so that they are not read again.
  Digests digests;
  SharedValues<ValueRange> ranges;
};

/// Returns a Source that scales the pixels of images.
SourcePointer array_source(PlainSamples samples);

/// Indexes an array that stays on the disk, and returns its rows as samples of `sample`. With
/// `is_table`, their columns are standardised. Collective.
SourcePointer array_file_source(const ArrayPointer& array, const Shape& sample, bool is_table,
                                const Workers& workers);

}  // namespace halay::readers
