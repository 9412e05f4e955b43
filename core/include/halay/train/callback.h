#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halay/base/tensor.h"
#include "halay/graph/score.h"

namespace halay {

struct StartReport {
  /// The steps that are already taken, which is 0 unless the run resumes.
  std::int64_t step = 0;
  std::int64_t last_step = 0;
  std::int64_t steps_per_epoch = 0;
  /// The metadata of the checkpoint that the run resumes from, with what `on_save` added to it.
  Metadata checkpoint;
};

/// Says how a step of asynchronous training reached the centre.
struct CommitReport {
  /// The rank that took the step.
  int rank = 0;
  /// The number of the window's commit. Numbers rise by 1 in the order of commits, and may jump at
  /// a pause.
  std::int64_t number = 0;
  /// The count of other commits between the rank's pull and this one.
  std::int64_t staleness = 0;
};

struct StepReport {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  /// The score of the step's global batch, before its update.
  Score score;
  double learning_rate = 0;
  double seconds = 0;
  std::optional<CommitReport> commit;

  double samples_per_second() const { return static_cast<double>(score.samples) / seconds; }
  double tokens_per_second() const { return static_cast<double>(score.tokens) / seconds; }
};

struct EvalReport {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  Score score;
  /// This is "validation" or "test".
  std::string split = "test";
  /// Whether the score is that of best.safetensors, and not of the weights at `step`.
  bool is_of_best = false;
  /// This is `Evaluator::confusion`.
  std::vector<std::int64_t> confusion;
};

struct EpochReport {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  /// This is empty if nothing is evaluated, or if a signal has cut the evaluation short.
  std::optional<EvalReport> evaluation;
  /// Whether training ends here.
  bool is_last = false;
};

/// What callbacks ask of the Trainer. A request on any rank holds for all ranks.
struct TrainerRequests {
  /// Ends this launch after the step, with an evaluation and a checkpoint. A later launch goes on,
  /// unless a callback asks again in `on_start`.
  bool stop = false;
  /// Saves a checkpoint after this step.
  bool save = false;
  /// In `on_evaluation`, this also saves the weights as best.safetensors.
  bool save_as_best = false;
  /// Calls `on_pause` after this step, or as soon as the ranks can meet.
  bool pause = false;
};

/// Watches and steers a Trainer. A callback that makes collective calls must be added on every
/// rank. Any other may be added on some ranks only.
class Callback {
 public:
  virtual ~Callback() = default;

  /// Is called if there are steps to take, before anything is written.
  virtual void on_setup() {}

  /// Is called just before the first step. A stop that is requested here takes no step.
  virtual void on_start(const StartReport& /*report*/, TrainerRequests& /*requests*/) {}

  /// Is called once for each step, in order, and must not communicate. On a GPU it is called two
  /// steps late, so that the host can queue work ahead, and its requests take effect that late. In
  /// asynchronous training, it is called once all earlier steps have reached the centre too.
  virtual void on_step(const StepReport& /*report*/, TrainerRequests& /*requests*/) {}

  /// Is called after each evaluation during training, while the model has the scored weights.
  virtual void on_evaluation(const EvalReport& /*report*/, TrainerRequests& /*requests*/) {}

  /// Is called at the end of each epoch and of the run, after the evaluation and before the save.
  virtual void on_epoch_end(const EpochReport& /*report*/) {}

  /// Adds the callback's own state to the metadata of a checkpoint, and must not communicate. Rank
  /// 0's entries are saved, or a survivor's if rank 0 is lost. With several ranks, it is also
  /// called before each evaluation and epoch's end, in case one is lost there.
  virtual void on_save(Metadata& /*notes*/) {}

  /// Returns whether `on_pause` must be called after exactly this step.
  virtual bool pauses_after(std::int64_t /*step*/) const { return false; }

  /// Is called at the end of every pause between steps, such as that for a save. It may use the
  /// model and communicate, and its time is charged to no step.
  virtual void on_pause(std::int64_t /*step*/) {}
};

}  // namespace halay
