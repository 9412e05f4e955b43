#pragma once

#include <optional>

#include "halay/base/path.h"
#include "halay/data/dataset.h"

// These functions open data on this rank alone, and tell its format from its content. Bad data
// throws an InputError that names the file, the place and the cause.
namespace halay {

/// The kind of input that a model takes.
enum class InputKind : std::uint8_t {
  /// The samples are taken as the data holds them.
  kAny,
  /// As with kAny, but the rows of an array are prepared as a table's are.
  kRows,
  /// The rows hold ids for an embedding, and are never scaled.
  kIds,
  /// The samples are images, so a row of a table or an array is read as a square image.
  kImages,
  /// The samples are windows of a text.
  kWords,
  /// The samples are windows of int32 tokens, with a target for each.
  kTokens,
  /// The samples are steps x features, and are never scaled.
  kSequences,
};

struct DataOptions {
  InputKind input = InputKind::kAny;
  /// Whether the label is a number to predict, and not a class.
  bool regression = false;
  /// If this is 0, the count of classes is taken from the labels.
  std::int64_t classes = 0;
  /// The count of classes that existing weights have. It is used if the labels fit it but leave out
  /// a class.
  std::int64_t likely_classes = 0;
  /// This data replaces the test split.
  std::optional<Path> test_data;
  /// If this is set, the data is read as an earlier run read it, and not by the settings below.
  std::optional<Schema> known;

  /// These name a table's target, or several with commas between, and its columns that are no
  /// input.
  std::string label = "label";
  std::vector<std::string> drop_columns;
  /// A text's samples have `window` words, and words rarer than `min_count` are unknown.
  std::int64_t window = 20;
  std::int64_t min_count = 2;
  /// The side that image files are scaled to. With 0 they take their commonest size, or
  /// `large_image_size` if that is over 256.
  std::int64_t image_size = 0;
  std::int64_t large_image_size = 224;
  /// Whether images are normalised as ImageNet models expect.
  bool normalize = false;

  /// This data replaces the validation split.
  std::optional<Path> validation_data;
  /// This fraction of the training data replaces the validation split. It may be 0.
  std::optional<double> validation_share;
  /// The encoding of a text or a table that has no byte-order mark.
  std::string encoding = "UTF-8";
  /// Whether a table's numbers are standardised, its words encoded and its empty cells filled.
  /// `Schema` then says how, and a regression's labels are standardised too.
  bool prepare = false;
  /// Whether a table has no header, so that its columns are named by their number from 0.
  bool no_header = false;
  /// This is '.' or ','. If it is 0, the table's content must leave no doubt.
  char decimal_mark = 0;
  /// The pixel value that becomes 1. If this is 0, it is taken from the training data.
  double pixel_max = 0;
  /// The version of the rules for reading. A stored run keeps the version that it began with.
  std::int64_t format = kDataFormat;

  /// With InputKind::kTokens, this is what the model brings, and `classes` is its vocabulary.
  /// Without a tokenizer and `classes`, a text is read by characters. A `window` of 0 is then
  /// chosen by the data and the context.
  TokenFormat tokens;
  /// If this is set, images are normalised by these values, as a pretrained model expects.
  std::optional<Normalization> normalization;

  /// Whether each target is a yes or a no, for a binary cross-entropy.
  bool binary = false;
  /// A table's column that is no input, and that `Dataset::id_of` gives.
  std::string id;
  /// If this is above 0, it becomes `PixelFormat::crop_fraction`.
  double crop_fraction = 0;
  /// If this is unset, the training masks decide `Schema::ignored_labels`.
  std::optional<std::vector<double>> ignored_labels;

  // `halay train` sets the fields below from its flags.

  /// What to do with labels that look like a quantity, and not like classes.
  enum class Quantities : std::uint8_t { kRefuse, kRegress, kClassify };
  Quantities quantities = Quantities::kRefuse;
  /// This is the crop fraction if neither the field above nor the starting weights give one.
  double usual_crop_fraction = 0;
  /// Whether rows of zeros and ones may be several yes-or-no targets, though `binary` is not set.
  bool may_be_binary = false;
  /// Whether a tenth is held out for validation even beside a test split.
  bool needs_validation = false;
  /// The schema of the weights that training starts from. The inputs are read in the same way.
  std::optional<Schema> initial;
};

/// Opens data for training. If it has neither a test nor a validation split, a tenth of it is held
/// out. Scales and vocabularies are fitted on the training samples alone.
DataSplits open_data(const Path& path, const DataOptions& options = {});

/// Returns as `test` the test split, or else the validation split, or else all samples. If the
/// `known` run held samples out of this same data, it returns those.
DataSplits open_test_data(const Path& path, const DataOptions& options);

/// Returns as `test` the test split if there is one, or else all samples. Labels need not be there,
/// and are read as 0.
DataSplits open_inputs(const Path& path, const DataOptions& options);

}  // namespace halay
