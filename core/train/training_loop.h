#pragma once

#include <vector>

#include "core/comm/lifeline.h"
#include "core/train/run_folder.h"
#include "halay/train/evaluator.h"
#include "halay/train/trainer.h"

namespace halay {

/// This key is in the metadata of a checkpoint whose evaluation a signal has cut short.
inline constexpr const char* kEvaluationOwedKey = "halay.evaluation_owed";
/// This key marks a survivor's checkpoint of a step whose epoch the ranks had yet to end.
inline constexpr const char* kEpochEndOwedKey = "halay.epoch_end_owed";

/// What the loop works on, once a Trainer has set it all up.
struct LoopParts {
  Model& model;
  DistributedOptimizer& optimizer;
  BatchSource& batches;
  Communicator& group;
  std::vector<Callback*> callbacks;
  RateSchedule schedule;
  std::int64_t last_step = 0;

  /// This is null if nothing is evaluated.
  Evaluator* evaluator = nullptr;
  /// The name of the split that the evaluator scores.
  std::string split;
  /// See TrainOptions.
  std::int64_t eval_every = 0;

  /// Whether the run has a folder. Without one, the loop neither saves nor looks for signals.
  bool saves = false;
  Path out;
  /// This is null on every rank but 0.
  RunFolder* folder = nullptr;
  /// This is null unless the run has a folder and several ranks.
  Lifeline* lifeline = nullptr;
  CheckpointOptions checkpoints;
  /// An epoch's end alone causes a save only if the last one is at least this old.
  Seconds shortest_between_saves{};
  /// See TrainOptions.
  std::int64_t checkpoint_every = 0;
  std::int64_t spare_copies = 0;
};

/// Returns whether the step of the checkpoint with this metadata has yet to be evaluated.
inline bool owes_evaluation(const Metadata& checkpoint) {
  return checkpoint.contains(kEvaluationOwedKey) || checkpoint.contains(kEpochEndOwedKey);
}

/// Trains from the optimizer's step to the last, and evaluates and saves at the end of each epoch
/// and of the run. `checkpoint` is the metadata of the one that the run resumes from. Collective.
TrainResult run_training_loop(const LoopParts& parts, const Metadata& checkpoint);

/// Returns the next batch. Throws InputError unless that is the batch of `step`.
const Batch& next_batch(BatchSource& batches, std::int64_t step);

/// Throws unless the loss is finite. All ranks hold the same score, so all of them throw together.
void require_finite(const Score& score, std::string_view split, std::int64_t step);

}  // namespace halay
