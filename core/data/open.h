#pragma once

#include <optional>

#include "core/base/files.h"
#include "core/data/dataset.h"

// Opens data on this rank alone. Bad data throws an InputError that names the file and the cause.
namespace halay {

struct DataOptions {
  /// Labels must lie below this.
  std::int64_t classes = 10;
  /// Takes the place of the data's own test split.
  std::optional<Path> test_data;
};

/// With no test split anywhere, a tenth of the training data is held out.
DataSplits open_data(const Path& path, const DataOptions& options = {});

/// The test split that `open_data` gives, without reading more than that needs.
DataSplits open_test_data(const Path& path, std::int64_t classes);

}  // namespace halay
