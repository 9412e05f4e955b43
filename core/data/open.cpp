#include "halay/data/open.h"

#include "core/base/files.h"
#include "core/data/training_data.h"
#include "core/data/weights_data.h"

namespace halay {

DataSplits open_data(const Path& path, const DataOptions& options) {
  DataSplits splits = TrainingData(path, options).splits();
  if (splits.test) splits.held_out = false;
  if (!splits.test) splits.test = splits.validation;
  if (!splits.test && options.validation_share != 0)
    reject_file(path, "holds too few samples of each class to hold any out");
  return splits;
}

DataSplits open_test_data(const Path& path, const DataOptions& options) {
  return open_for_weights(path, options, true);
}

DataSplits open_inputs(const Path& path, const DataOptions& options) {
  return open_for_weights(path, options, false);
}

}  // namespace halay
