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
};

/// With no test split anywhere, a tenth of the training data is held out.
DataSplits open_data(const Path& path, const DataOptions& options = {});

/// The test split that `open_data` gives, without reading more than that needs.
DataSplits open_test_data(const Path& path, const DataOptions& options);

/// As `test`: the test split if there is one, or else all samples. Labels need not be there, and
/// are read as 0.
DataSplits open_inputs(const Path& path, const DataOptions& options);

}  // namespace halay
