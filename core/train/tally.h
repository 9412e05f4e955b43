#pragma once

#include <memory>
#include <span>

#include "halay/comm/communicator.h"
#include "halay/data/schema.h"
#include "halay/graph/score.h"

namespace halay {

/// One batch of an evaluation, on the host.
struct ScoredBatch {
  /// Batches count from 0.
  std::int64_t number = 0;
  std::span<const float> outputs;
  std::span<const float> targets;
  /// If this is not empty, each value masks an equally long run of targets if it is 0.
  std::span<const float> weights;

  bool is_masked(std::size_t target) const {
    return !weights.empty() && weights[target / (targets.size() / weights.size())] == 0;
  }
};

/// Collects the figures of one evaluation beside its loss. They are made from whole numbers, or
/// from sums for each batch, so their bits do not depend on the rank count.
class Tally {
 public:
  virtual ~Tally() = default;
  virtual void add(const ScoredBatch& batch) = 0;
  /// Fills the score's figures and parts. Collective.
  virtual void finish(Communicator& group, const Schema& schema, Score& score) = 0;
};

struct ClassTallyOptions {
  /// The extent of the output's last axis.
  std::int64_t classes = 0;
  /// Whether each output has a target of its own, which is a yes or a no.
  bool binary = false;
  bool has_auc = false;
  /// If this is not empty, it receives the confusion matrix.
  std::span<std::int64_t> confusion;
};

std::unique_ptr<Tally> make_class_tally(const ClassTallyOptions& options);

/// `columns` is the extent of the output's last axis.
std::unique_ptr<Tally> make_number_tally(std::int64_t columns, std::int64_t batches);

/// Sets each figure of `score` to the mean over its parts that have it.
void average_parts(Score& score);

}  // namespace halay
