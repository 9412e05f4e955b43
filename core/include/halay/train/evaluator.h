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

  /// AUC needs every score at once, so it is left out if the data gives more outputs than this.
  static constexpr std::int64_t kAucOutputLimit = 1 << 26;

  /// `group` has all ranks, also for a split model. `schema` names the classes, and gives errors
  /// the units of the targets.
  Evaluator(const DatasetPointer& data, Model& model, Communicator& group, Schema schema = {});

  /// Returns the score of the whole data set on every rank. Collective.
  Score evaluate();
  /// Evaluates, but returns nothing once `should_stop` is true on any rank. Collective.
  std::optional<Score> evaluate_unless(const std::function<bool()>& should_stop);

  /// Returns the latest evaluation's confusion matrix, with a row for each label. It is empty
  /// unless the labels are of at most `kConfusionClassLimit` classes. Masked labels are left out.
  const std::vector<std::int64_t>& confusion() const { return confusion_; }

 private:
  Model& model_;
  Communicator& group_;
  DatasetPointer data_;
  Schema schema_;
  Loader loader_;
  Range own_batches_;
  Buffer totals_;
  std::vector<std::int64_t> confusion_;
};

}  // namespace halay
