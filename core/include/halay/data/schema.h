#pragma once

#include <string>
#include <vector>

#include "halay/base/path.h"
#include "halay/base/shape.h"

namespace halay {

/// value = (value - mean) / deviation, for each channel of an image. Empty for none.
struct Normalization {
  std::vector<float> mean;
  std::vector<float> deviation;

  /// The values that ImageNet models expect. For other than 3 channels, their averages.
  static Normalization imagenet(std::int64_t channels);

  bool operator==(const Normalization&) const = default;
};

/// How a model's data was read. It is saved with the weights, so that later data is read alike.
struct Schema {
  Shape sample;
  /// 0 when the label is a number to predict.
  std::int64_t classes = 0;
  /// By class, if classes have names. For a text, its words by id.
  std::vector<std::string> class_names;
  /// A table's columns: the sample's in order, and the label's.
  std::vector<std::string> columns;
  std::string label;
  Normalization normalization;

  /// Its name, or else its number.
  std::string class_name(std::int64_t index) const;

  std::string to_json() const;
  /// Throws an InputError that names `path`, the file that held the text.
  static Schema from_json(const std::string& text, const Path& path);

  bool operator==(const Schema&) const = default;
};

}  // namespace halay
