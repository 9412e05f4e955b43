#pragma once

#include <functional>
#include <optional>

#include "halay/data/loader.h"
#include "halay/graph/model.h"
#include "halay/graph/score.h"

namespace halay {

/// As many samples as keep the largest activation to about 16 MiB.
std::int64_t evaluation_batch(const Graph& graph);

/// Scores a model on a data set, each sample once. The model and the group outlive it.
///
/// Ranks take whole batches, whose size depends only on the model. Each sample thus meets the same
/// kernels on any rank count, and a near tie cannot fall differently.
class Evaluator {
 public:
  static constexpr std::int64_t kConfusionClassLimit = 100;

  /// `group` has all ranks, also for a split model.
  Evaluator(const DatasetPointer& data, Model& model, Communicator& group);

  /// Collective. Every rank gets the whole score.
  Score evaluate();
  /// The same, but gives up once `should_stop` is true on any rank.
  std::optional<Score> evaluate_unless(const std::function<bool()>& should_stop);

  /// Of the latest evaluation: at label x outputs + prediction, how often the two came together.
  /// Empty unless the model tells up to `kConfusionClassLimit` classes apart.
  const std::vector<std::int64_t>& confusion() const { return confusion_; }

 private:
  void tally(const Batch& batch, BufferView outputs);

  Model& model_;
  Communicator& group_;
  std::int64_t samples_;
  Loader loader_;
  Range own_batches_;
  Buffer totals_;
  std::vector<std::int64_t> confusion_;
};

}  // namespace halay
