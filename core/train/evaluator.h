#pragma once

#include "core/data/loader.h"
#include "core/graph/model.h"
#include "core/graph/score.h"

namespace halay {

/// As many samples as keep the largest activation to about 16 MiB.
std::int64_t evaluation_batch(const Graph& graph);

/// Scores a model on a data set, each sample once. The model and the group outlive it.
///
/// Ranks take whole batches, whose size depends only on the model. Each sample thus meets the same
/// kernels on any rank count, and a near tie cannot fall differently.
class Evaluator {
 public:
  Evaluator(const DatasetPointer& data, Model& model, Communicator& group);

  /// Collective. Every rank gets the whole score.
  Score evaluate();

 private:
  Model& model_;
  Communicator& group_;
  std::int64_t samples_;
  Loader loader_;
  Range own_batches_;
  Buffer totals_;
};

}  // namespace halay
