#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "halay/base/path.h"
#include "halay/base/shape.h"

namespace halay {

/// Each channel of an image becomes (value - mean) / deviation. Empty vectors leave it as it is.
struct Normalization {
  std::vector<float> mean;
  std::vector<float> deviation;

  /// Returns the values that ImageNet models expect, or their averages for other than 3 channels.
  static Normalization imagenet(std::int64_t channels);

  bool operator==(const Normalization&) const = default;
};

/// A table's column or target becomes (value - mean) / deviation.
struct Scale {
  double mean = 0;
  double deviation = 1;

  bool operator==(const Scale&) const = default;
};

/// How a table's column becomes inputs.
struct ColumnEncoding {
  /// This scales a column of numbers. An empty cell counts as the mean.
  Scale scale;
  /// A column of words is one-hot encoded, with one input for each of these.
  std::vector<std::string> words;
  /// The other spellings that the training table had, each with its word's index. An exported model
  /// needs them, since it cannot change a text's case.
  std::map<std::string, std::int64_t> spellings;

  std::int64_t inputs() const { return words.empty() ? 1 : std::ssize(words); }

  bool operator==(const ColumnEncoding&) const = default;
};

/// How an image's values become inputs.
struct PixelFormat {
  /// The value in an array or a table that becomes 1. With 0, each file's own range decides.
  double white = 0;
  /// Whether those values were whole numbers.
  bool whole = true;
  /// The value in a 16-bit file that becomes 1. With 0, such files are rounded to 8 bits.
  std::int64_t deep_white = 0;
  /// The grey, from 0 to 255, that shows through transparent pixels; -1 if there were none.
  std::int64_t ground = -1;
  /// If this is above 0, an image file is scaled until the sample is this fraction of it, and the
  /// centre is cut out, as by torchvision's Resize and CenterCrop.
  double crop_fraction = 0;

  bool operator==(const PixelFormat&) const = default;
};

/// The rule that chose the validation samples. A sample is held out if a hash of its content falls
/// within `share`. The exceptions `always` and `never` give each class samples in both splits.
struct HoldOut {
  double share = 0;
  /// This identifies the samples that the split was cut from, in any order.
  std::string source;
  std::vector<std::uint64_t> always;
  std::vector<std::uint64_t> never;

  bool operator==(const HoldOut&) const = default;
};

/// How a language model's text becomes ids.
struct TokenFormat {
  /// The text of a `tokenizer.json`. If it is empty, the model reads characters, or only token
  /// files.
  std::string tokenizer;
  /// A model that reads characters has these, in UTF-8 and in the order of their ids.
  std::string characters;
  /// The ids that end a generated text. The first also ends each sample of JSON lines.
  std::vector<std::int32_t> end_ids;
  /// The most tokens that the model takes at once, or 0 if only its window limits that.
  std::int64_t context = 0;

  bool operator==(const TokenFormat&) const = default;
};

/// The version of the rules by which data is read. Stored runs and weights keep theirs.
inline constexpr std::int64_t kDataFormat = 2;

/// How a model's data was read. It is saved with the weights, so that later data is read alike.
struct Schema {
  Shape sample;
  /// This is 0 if the label is a number to predict.
  std::int64_t classes = 0;
  /// The names of the classes, if they have any. For a text, these are its words by id.
  std::vector<std::string> class_names;
  /// These name a table's input columns, in order, and its label's column.
  std::vector<std::string> columns;
  std::string label;
  Normalization normalization;
  /// There is one for each column, or none if the cells are used as they are.
  std::vector<ColumnEncoding> encodings;
  /// The model predicts the standardised label.
  Scale target;
  /// A table's count of columns, if it had no header.
  std::int64_t headerless_columns = 0;
  /// This is "." or ",", or empty if the table had no decimal mark.
  std::string decimal_mark;
  PixelFormat pixels;
  HoldOut hold_out;
  std::int64_t format = kDataFormat;
  /// This is set if a sample is a window of tokens, each of which has the next as its target.
  /// `classes` is then the size of the vocabulary.
  std::optional<TokenFormat> tokens;

  /// The shape of a target that is an array, such as a mask. It is empty for a single label.
  Shape target_shape;
  /// Whether each target is a yes or a no. A single label then has 2 classes, and an array none.
  bool binary = false;
  /// These name and scale a table's target columns, if it has several.
  std::vector<std::string> target_columns;
  std::vector<Scale> target_scales;
  /// The values that mark a mask's places without a label. Those get a weight of 0.
  std::vector<double> ignored_labels;
  /// The table's column that predictions repeat.
  std::string id;
  /// Whether training shuffles with `SamplerOptions::computed_order`, as it does data on the disk.
  bool computed_order = false;
  /// Whether a program gave the labels as strings, so that a name such as "7" stays one.
  bool text_labels = false;

  /// Returns how many outputs a model needs on its last axis.
  std::int64_t outputs() const;

  /// These return the name and the scale of an output on the last axis.
  std::string output_name(std::int64_t index) const;
  Scale output_scale(std::int64_t index) const {
    return target_scales.empty() ? target : target_scales[index];
  }

  /// Returns the class's name, or its number if it has none.
  std::string class_name(std::int64_t index) const;

  /// Returns lines for the log about the classes, and about how inputs and targets are scaled.
  std::vector<std::string> summary() const;

  std::string to_json() const;
  /// Throws an InputError that names `path`, the file that held the text.
  static Schema from_json(const std::string& text, const Path& path);

  bool operator==(const Schema&) const = default;
};

}  // namespace halay
