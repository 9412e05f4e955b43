#pragma once

#include <functional>
#include <optional>

#include "halay/data/loader.h"
#include "halay/graph/model.h"
#include "halay/graph/score.h"

namespace halay {

/// Scores a model on a data set, each sample once. The model and the group outlive it.
///
/// Ranks take whole batches, whose size depends only on the model. Each sample thus meets the same
/// kernels on any rank count, and a near tie cannot fall differently.
class Evaluator {
 public:
  static constexpr std::int64_t kConfusionClassLimit = 100;

  /// `group` has all ranks, also for a split model.
  Evaluator(const DatasetPointer& data, Model& model, Communicator& group);

  /// Returns the score of the whole data set on every rank. Collective.
  Score evaluate();
  /// Evaluates, but returns nothing once `should_stop` is true on any rank. Collective.
  std::optional<Score> evaluate_unless(const std::function<bool()>& should_stop);

  /// Returns the latest evaluation's confusion matrix, with a row for each label. It is empty
  /// unless each sample has one unweighted label out of at most `kConfusionClassLimit` classes.
  const std::vector<std::int64_t>& confusion() const { return confusion_; }

 private:
  void tally(const Batch& batch, BufferView outputs);

  Model& model_;
  Communicator& group_;
  Loader loader_;
  Range own_batches_;
  Buffer totals_;
  std::vector<std::int64_t> confusion_;
};

}  // namespace halay
