#pragma once

#include <optional>

#include "halay/base/path.h"
#include "halay/data/dataset.h"

// Opens data on this rank alone, in the form that its content shows. Bad data throws an InputError
// that names the file, the place and the cause.
namespace halay {

/// What a model takes.
enum class InputKind : std::uint8_t {
  /// Whatever the data holds.
  kAny,
  /// The same, and the rows of an array are prepared as a table's are.
  kRows,
  /// Rows of whole numbers for an embedding, which stay as they are.
  kIds,
  /// A row of a table or an array is then a square image.
  kImages,
  /// Windows of a text.
  kWords,
};

struct DataOptions {
  InputKind input = InputKind::kAny;
  /// Whether the label is a number to predict, and not a class.
  bool regression = false;
  /// With 0, the labels tell.
  std::int64_t classes = 0;
  /// Internal. The classes of the weights at hand. They hold where the labels fit them, and skip a
  /// class.
  std::int64_t likely_classes = 0;
  /// Takes the place of the data's own test split.
  std::optional<Path> test_data;
  /// Reads the data as that of an earlier run, in place of the settings below.
  std::optional<Schema> known;

  /// Of a table.
  std::string label = "label";
  std::vector<std::string> drop_columns;
  /// Of a text.
  std::int64_t window = 20;
  std::int64_t min_count = 2;
  /// The side that image files are scaled to. With 0 they take their commonest size, or
  /// `large_image_size` if that is over 256.
  std::int64_t image_size = 0;
  std::int64_t large_image_size = 224;
  /// Whether images are normalised as ImageNet models expect.
  bool normalize = false;

  /// Takes the place of the data's own validation split.
  std::optional<Path> validation_data;
  /// The same with a share of the training data, which may be 0.
  std::optional<double> validation_share;
  /// Of a text or a table that has no byte-order mark.
  std::string encoding = "UTF-8";
  /// Whether a table's numbers are standardised, its words encoded and its empty cells filled.
  /// `Schema` then says how, and a regression's labels are standardised too.
  bool prepare = false;
  /// A table's columns are then named by their number from 0.
  bool no_header = false;
  /// '.' or ','. With 0, the table must show it.
  char decimal_mark = 0;
  /// The pixel value that becomes 1. With 0, the training data tells.
  double pixel_max = 0;
  /// Stored runs began with 1.
  std::int64_t format = kDataFormat;

  // Internal, from here on.

  /// What to do with labels that look like a quantity, and not like classes.
  enum class Quantities : std::uint8_t { kRefuse, kRegress, kClassify };
  Quantities quantities = Quantities::kRefuse;
  /// Whether a tenth is held out for validation even beside a test split.
  bool needs_validation = false;
  /// That of the weights that training starts from. The inputs are read as theirs were.
  std::optional<Schema> initial;
};

/// With neither a test nor a validation split, a tenth of the training data is held out. All that
/// is decided about reading is decided from the rest.
DataSplits open_data(const Path& path, const DataOptions& options = {});

/// As `test`: the test split, or else the validation split, or else all samples. Of the data that
/// the `known` run cut its validation split from, it is that split.
DataSplits open_test_data(const Path& path, const DataOptions& options);

/// As `test`: the test split if there is one, or else all samples. Labels need not be there, and
/// are read as 0.
DataSplits open_inputs(const Path& path, const DataOptions& options);

}  // namespace halay
