#include "core/train/training_loop.h"

#include <cmath>
#include <deque>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/checkpoint/checkpoint_writer.h"
#include "core/graph/step_graphs.h"
#include "halay/comm/agreement.h"
#include "halay/parallel/replicas.h"
#include "halay/train/stop_signals.h"

namespace halay {
namespace {

constexpr Seconds kLongestUnsaved{600};
constexpr std::int64_t kStepsBetweenReplicaChecks = 100;

class TrainingLoop {
 public:
  explicit TrainingLoop(const LoopParts& parts)
      : parts_(parts),
        optimizer_(parts.optimizer),
        reported_(optimizer_.steps()),
        writer_(parts.group, std::bind_front(&RunFolder::write, parts.folder)) {}

  TrainResult run(const Metadata& checkpoint) {
    const StartReport start{optimizer_.steps(), parts_.last_step, parts_.batches.steps_per_epoch(),
                            checkpoint};
    for (Callback* callback : parts_.callbacks) callback->on_start(start, requests_);
    agree({});
    step_clock_.restart();
    if (parts_.evaluation_is_owed) pause(optimizer_.steps(), Pause::kOwedEvaluation);
    if (!is_over()) parts_.batches.seek({optimizer_.steps() + 1, parts_.last_step + 1});
    while (!is_over()) {
      const std::int64_t step = optimizer_.steps() + 1;
      const Batch* batch = parts_.batches.next();
      if (batch == nullptr || batch->step != step)
        throw InputError(fmt::format("the batch source has no batch for step {}", step));
      take_step(*batch);
      // A GPU's scores are read late, so that the next steps are queued before the host waits.
      report_through(step - optimizer_.lag());
      after_step(step);
    }
    writer_.finish();
    return result();
  }

 private:
  /// What any rank asks for after a step. It holds only bools, which are reduced byte by byte.
  struct StepRequests {
    TrainerRequests callbacks;
    bool signalled = false;
    bool pause = false;
    /// A rank sets this when its background write has ended, so that all ranks learn of a failure.
    bool check_save = false;
  };

  enum class Pause : std::uint8_t { kCheck, kSave, kEpochEnd, kOwedEvaluation };

  bool is_over() const {
    return optimizer_.steps() >= parts_.last_step || stopped_ || interrupted_;
  }

  std::int64_t epoch_of(std::int64_t step) const {
    return divide_up(step, parts_.batches.steps_per_epoch());
  }

  /// Between steps the optimizer keeps its own rate, so that a callback or a later run can use it.
  void take_step(const Batch& batch) {
    const double own_rate = optimizer_.learning_rate();
    RateSchedule schedule = parts_.schedule;
    if (schedule.peak == 0) schedule.peak = own_rate;
    optimizer_.set_learning_rate(unreported_rates_.emplace_back(schedule.at(batch.step)));
    run_as_graphs(parts_.model.device(), [&] {
      parts_.model.forward_backward(batch);
      optimizer_.step_without_waiting();
    });
    optimizer_.set_learning_rate(own_rate);
  }

  /// Returns the requests of all ranks, and clears those of this rank's callbacks.
  StepRequests agree(StepRequests own) {
    own.callbacks = std::exchange(requests_, {});
    parts_.group.allreduce(view_of(std::as_writable_bytes(std::span(&own, 1))), ReduceOp::kMax);
    stopped_ = stopped_ || own.callbacks.stop;
    return own;
  }

  void after_step(std::int64_t step) {
    const auto every = [&](std::int64_t steps) { return steps > 0 && step % steps == 0; };
    StepRequests own{.signalled = parts_.saves && stop_requested(),
                     .check_save = writer_.has_ended()};
    for (const Callback* callback : parts_.callbacks) own.pause |= callback->pauses_after(step);
    requests_.save |= parts_.checkpoint_every == 0 && since_save_.elapsed() > kLongestUnsaved;
    const StepRequests all = agree(own);

    if (all.check_save) writer_.finish();
    interrupted_ = all.signalled && step < parts_.last_step;
    if (every(parts_.batches.steps_per_epoch()) || step == parts_.last_step || stopped_) {
      pause(step, Pause::kEpochEnd);
    } else if (parts_.saves &&
               (interrupted_ || all.callbacks.save || every(parts_.checkpoint_every))) {
      pause(step, Pause::kSave);
    } else if (all.pause || every(kStepsBetweenReplicaChecks)) {
      pause(step, Pause::kCheck);
    }
  }

  void report_through(std::int64_t last) {
    while (reported_ < last) {
      const std::int64_t step = ++reported_;
      const Score score = optimizer_.score(step);
      const StepReport report{step, epoch_of(step), score, unreported_rates_.front(),
                              step_clock_.restart().count()};
      unreported_rates_.pop_front();
      require_finite(score, "training", step);
      for (Callback* callback : parts_.callbacks) callback->on_step(report, requests_);
    }
  }

  /// Lets the device finish, checks the replicas, and does what else `kind` calls for.
  void pause(std::int64_t step, Pause kind) {
    report_through(step);
    const Excuse excuse(parts_.group);
    require_identical_replicas(parts_.model, optimizer_, parts_.group);
    if (kind != Pause::kCheck) {
      optimizer_.with_common_weights([&] {
        kind == Pause::kSave ? start_saving() : end_epoch(step, kind == Pause::kOwedEvaluation);
      });
    }
    for (Callback* callback : parts_.callbacks) callback->on_pause(step);
    // Rank 0 may have had the most to do, and the next collective may be NCCL's, which would count
    // the wait against its timeout.
    parts_.group.barrier();
    step_clock_.restart();
  }

  /// The evaluation is recorded before the save, so that a resume from this step keeps its line.
  void end_epoch(std::int64_t step, bool is_owed) {
    const std::optional<EvalReport> evaluation = evaluate(step);
    const bool was_cut_short = parts_.evaluator != nullptr && !evaluation;
    interrupted_ = interrupted_ || was_cut_short;
    const bool is_best = agree({}).callbacks.save_as_best && evaluation;

    if (!is_owed) {
      const EpochReport report{step, epoch_of(step), evaluation,
                               step == parts_.last_step || stopped_};
      for (Callback* callback : parts_.callbacks) callback->on_epoch_end(report);
    } else if (evaluation) {
      log::info(fmt::format("step {}: {}", step, to_text(*evaluation)));
    }
    // The resumed checkpoint is already marked as not yet evaluated.
    if (parts_.saves && (!is_owed || !was_cut_short)) start_saving(is_best, was_cut_short);
  }

  /// A signal cuts the evaluation short, since SLURM kills the job soon after it.
  std::optional<EvalReport> evaluate(std::int64_t step) {
    if (parts_.evaluator == nullptr) return std::nullopt;
    const trace::Span span("evaluate");
    const std::optional<Score> score =
        parts_.evaluator->evaluate_unless([&] { return parts_.saves && stop_requested(); });
    if (!score) return std::nullopt;
    require_finite(*score, parts_.split, step);
    last_evaluation_ = {step,         epoch_of(step), *score,
                        parts_.split, false,          parts_.evaluator->confusion()};
    for (Callback* callback : parts_.callbacks)
      callback->on_evaluation(*last_evaluation_, requests_);
    return last_evaluation_;
  }

  void start_saving(bool is_best = false, bool evaluation_is_owed = false) {
    const trace::Span span("save");
    CheckpointOptions options = parts_.checkpoints;
    options.is_best = is_best;
    if (evaluation_is_owed) options.notes[kEvaluationOwedKey] = "yes";
    for (Callback* callback : parts_.callbacks) callback->on_save(options.notes);
    writer_.start(parts_.model, optimizer_, std::move(options));
    since_save_.restart();
  }

  TrainResult result() const {
    TrainResult result{.steps = optimizer_.steps(), .evaluation = last_evaluation_};
    if (stopped_ && result.steps < parts_.last_step)
      result.status = TrainResult::Status::kStoppedEarly;
    if (interrupted_) result.status = TrainResult::Status::kInterrupted;
    return result;
  }

  const LoopParts& parts_;
  DistributedOptimizer& optimizer_;
  /// The last step that the callbacks have been told of.
  std::int64_t reported_;
  /// The learning rates of the steps after that one.
  std::deque<double> unreported_rates_;
  /// What this rank's callbacks have asked for since the ranks last agreed.
  TrainerRequests requests_;
  bool stopped_ = false;
  bool interrupted_ = false;
  std::optional<EvalReport> last_evaluation_;
  Stopwatch step_clock_;
  Stopwatch since_save_;
  CheckpointWriter writer_;
};

}  // namespace

TrainResult run_training_loop(const LoopParts& parts, const Metadata& checkpoint) {
  return TrainingLoop(parts).run(checkpoint);
}

void require_finite(const Score& score, std::string_view split, std::int64_t step) {
  if (std::isfinite(score.loss_sum)) return;
  throw_on_every_rank(Error(
      fmt::format("training has diverged: the {} loss at step {} is not finite; try a lower rate",
                  split, step)));
}

}  // namespace halay
