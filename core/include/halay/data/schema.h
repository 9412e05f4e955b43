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

/// value = (value - mean) / deviation, for a table's column or target.
struct Scale {
  double mean = 0;
  double deviation = 1;

  bool operator==(const Scale&) const = default;
};

/// How a table's column becomes inputs.
struct ColumnEncoding {
  /// For numbers. An empty cell counts as the mean.
  Scale scale;
  /// If not empty, each of these has an input, which is 1 where the cell holds it.
  std::vector<std::string> words;

  std::int64_t inputs() const { return words.empty() ? 1 : std::ssize(words); }

  bool operator==(const ColumnEncoding&) const = default;
};

/// How an image's values become inputs.
struct PixelFormat {
  /// The value in an array or a table that becomes 1. With 0, each file's own range decides.
  double white = 0;
  /// Whether those values were whole numbers.
  bool whole = true;
  /// The same value for 16-bit files. With 0, they are rounded to 8 bits.
  std::int64_t deep_white = 0;
  /// The grey, from 0 to 255, that shows through transparent pixels; -1 if there were none.
  std::int64_t ground = -1;

  bool operator==(const PixelFormat&) const = default;
};

/// Which of the training data was held out for validation. A sample is, if a hash of its content
/// falls within `share`, but for the exceptions that give each class some on either side.
struct HoldOut {
  double share = 0;
  /// Stands for all the samples that it was cut from, in any order.
  std::string source;
  std::vector<std::uint64_t> always;
  std::vector<std::uint64_t> never;

  bool operator==(const HoldOut&) const = default;
};

/// The version of the rules by which data is read. Stored runs and weights keep theirs.
inline constexpr std::int64_t kDataFormat = 2;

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
  /// By column. Empty if the cells are used as they are.
  std::vector<ColumnEncoding> encodings;
  /// The model predicts the standardised label.
  Scale target;
  /// A table's count of columns, if it had no header.
  std::int64_t headerless_columns = 0;
  /// "." or ",", if a table showed one.
  std::string decimal_mark;
  PixelFormat pixels;
  HoldOut hold_out;
  std::int64_t format = kDataFormat;

  /// Its name, or else its number.
  std::string class_name(std::int64_t index) const;

  /// For the log: the classes, and what is done to inputs and targets.
  std::vector<std::string> summary() const;

  std::string to_json() const;
  /// Throws an InputError that names `path`, the file that held the text.
  static Schema from_json(const std::string& text, const Path& path);

  bool operator==(const Schema&) const = default;
};

}  // namespace halay
