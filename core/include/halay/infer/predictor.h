#pragma once

#include "halay/base/path.h"
#include "halay/comm/communicator.h"
#include "halay/data/dataset.h"
#include "halay/graph/model.h"

namespace halay {

struct PredictionOptions {
  /// If this is above 0, only this many of the likeliest classes get columns. With 0, every class
  /// has one.
  std::int64_t top = 0;
  /// Whether each class's column holds its logit instead of its probability.
  bool logits = false;
};

/// Rank 0 writes a file with one row for each of `inputs`, in their order. It is a NumPy array or
/// an HDF5 file if `path` ends in .npy, .h5 or .hdf5, and otherwise CSV. The file is the same on
/// any rank count, and replaces `path` only once it is whole. Collective.
void write_predictions(const Path& path, const DatasetPointer& inputs, const Schema& schema,
                       Model& model, Communicator& group, const PredictionOptions& options = {});

}  // namespace halay
