#include "core/train/training_loop.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/checkpoint/checkpoint_writer.h"
#include "core/graph/model_impl.h"
#include "core/graph/step_graphs.h"
#include "core/train/asynchronous_rounds.h"
#include "core/train/recent_records.h"
#include "core/train/rescue.h"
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
        callbacks_(parts.callbacks),
        resumed_step_(optimizer_.steps()),
        reported_(resumed_step_),
        uncounted_steps_(reported_ - parts.model.impl().batches_tracked),
        writer_(parts.group, std::bind_front(&RunFolder::write, parts.folder)) {
    if (auto* strategy = dynamic_cast<AsynchronousStrategy*>(&optimizer_.strategy())) {
      callbacks_.push_back(&rounds_.emplace(
          parts, *strategy,
          AsynchronousRounds::Hooks{std::bind_front(&TrainingLoop::take_step, this),
                                    std::bind_front(&TrainingLoop::report_together, this),
                                    std::bind_front(&TrainingLoop::wants_pause, this)}));
    }
    if (parts.lifeline == nullptr) return;
    rescue_.emplace(parts);
    callbacks_.push_back(&recent_records_);
  }

  TrainResult run(const Metadata& checkpoint) {
    try {
      train(checkpoint);
    } catch (const CommunicationError& error) {
      if (rescue_) rescue_->run(error, std::bind_front(&TrainingLoop::prepare_rescue, this));
      throw;
    }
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

  enum class Pause : std::uint8_t { kCheck, kSave, kEvaluation, kEpochEnd };

  void train(const Metadata& checkpoint) {
    const StartReport start{optimizer_.steps(), parts_.last_step, parts_.batches.steps_per_epoch(),
                            checkpoint};
    for (Callback* callback : callbacks_) callback->on_start(start, requests_);
    agree({});
    step_clock_.restart();
    if (owes_evaluation(checkpoint)) {
      requests_.save = true;
      pause(start.step,
            checkpoint.contains(kEpochEndOwedKey) ? Pause::kEpochEnd : Pause::kEvaluation);
    }
    if (!is_over() && !rounds_) parts_.batches.seek({start.step + 1, parts_.last_step + 1});
    while (!is_over()) {
      rounds_ ? take_round() : take_common_step();
      after_step(optimizer_.steps());
    }
    writer_.finish();
  }

  void take_common_step() {
    const std::int64_t step = optimizer_.steps() + 1;
    unreported_rates_.push_back(take_step(next_batch(parts_.batches, step)));
    if (SpareCopies* copies = spares()) copies->refresh(step);
    // A GPU's scores are read late, so that the next steps are queued before the host waits.
    report_through(step - optimizer_.lag());
  }

  /// Asynchronous ranks meet only at a step after which they have more to do than to go on.
  void take_round() {
    std::array last{optimizer_.steps() + 1};
    while (!ends_epoch(last[0]) && !is_due_to_evaluate(last[0]) && !is_due_to_save(last[0]) &&
           !callback_pauses_after(last[0]))
      ++last[0];
    parts_.group.allreduce(view_of(last), ReduceOp::kMin);
    rounds_->run(last[0]);
    count_batches_through(optimizer_.steps());
  }

  bool ends_epoch(std::int64_t step) const {
    return step % parts_.batches.steps_per_epoch() == 0 || step == parts_.last_step;
  }

  bool is_due_to_evaluate(std::int64_t step) const {
    return parts_.evaluator != nullptr && parts_.eval_every > 0 && step % parts_.eval_every == 0;
  }

  bool is_due_to_save(std::int64_t step) const {
    return parts_.saves && parts_.checkpoint_every > 0 && step % parts_.checkpoint_every == 0;
  }

  bool is_long_unsaved() const {
    return parts_.saves && parts_.checkpoint_every == 0 && since_save_.elapsed() > kLongestUnsaved;
  }

  bool callback_pauses_after(std::int64_t step) const {
    return std::ranges::any_of(callbacks_, [&](auto* each) { return each->pauses_after(step); });
  }

  bool is_signalled() const { return parts_.saves && stop_requested(); }

  bool wants_pause() const {
    return requests_.stop || requests_.save || requests_.pause || is_signalled() ||
           is_long_unsaved();
  }

  SpareCopies* spares() { return rescue_ ? rescue_->spares() : nullptr; }

  /// The model counts the batches that this rank has begun, which need not be the run's steps.
  void count_batches_through(std::int64_t step) const {
    parts_.model.impl().batches_tracked = step - uncounted_steps_;
  }

  bool is_over() const {
    return optimizer_.steps() >= parts_.last_step || stopped_ || interrupted_;
  }

  std::int64_t epoch_of(std::int64_t step) const {
    return divide_up(step, parts_.batches.steps_per_epoch());
  }

  /// Returns the step's rate. Between steps the optimizer keeps its own, so that a callback or a
  /// later run can use it.
  double take_step(const Batch& batch) {
    const double own_rate = optimizer_.learning_rate();
    RateSchedule schedule = parts_.schedule;
    if (schedule.peak == 0) schedule.peak = own_rate;
    const double rate = schedule.at(batch.step);
    optimizer_.set_learning_rate(rate);
    run_as_graphs(parts_.model.device(), [&] {
      parts_.model.forward_backward(batch);
      optimizer_.step_without_waiting();
    });
    optimizer_.set_learning_rate(own_rate);
    return rate;
  }

  /// Returns the requests of all ranks, and clears those of this rank's callbacks.
  StepRequests agree(StepRequests own) {
    own.callbacks = std::exchange(requests_, {});
    parts_.group.allreduce(view_of(std::as_writable_bytes(std::span(&own, 1))), ReduceOp::kMax);
    stopped_ = stopped_ || own.callbacks.stop;
    return own;
  }

  void after_step(std::int64_t step) {
    requests_.save |= is_long_unsaved();
    const StepRequests all = agree({.signalled = is_signalled(),
                                    .pause = callback_pauses_after(step),
                                    .check_save = writer_.has_ended()});
    if (SpareCopies* copies = spares()) copies->confirm();

    if (all.check_save) writer_.finish();
    interrupted_ = all.signalled && step < parts_.last_step;
    const bool saves = is_due_to_save(step) || interrupted_ || all.callbacks.save;
    if (ends_epoch(step) || stopped_ || is_due_to_evaluate(step)) {
      requests_.save = saves;
      pause(step, ends_epoch(step) || stopped_ ? Pause::kEpochEnd : Pause::kEvaluation);
    } else if (parts_.saves && saves) {
      pause(step, Pause::kSave);
    } else if (all.pause || all.callbacks.pause || step % kStepsBetweenReplicaChecks == 0) {
      pause(step, Pause::kCheck);
    }
  }

  void report_through(std::int64_t last) {
    while (reported_ < last) {
      const std::int64_t step = reported_ + 1;
      StepReport next{.step = step,
                      .score = optimizer_.score(step),
                      .learning_rate = unreported_rates_.front()};
      unreported_rates_.pop_front();
      require_finite(next.score, "training", step);
      report(next, step_clock_.restart());
    }
  }

  /// Asynchronous steps become known several at once, and share the time since the last ones.
  void report_together(std::vector<StepReport> reports) {
    const Seconds each = step_clock_.restart() / reports.size();
    for (StepReport& next : reports) report(next, each);
  }

  void report(StepReport& next, Seconds time) {
    reported_ = next.step;
    next.epoch = epoch_of(next.step);
    next.seconds = time.count();
    for (Callback* callback : callbacks_) callback->on_step(next, requests_);
  }

  /// Lets the device finish, checks the replicas, and does what else `kind` calls for.
  void pause(std::int64_t step, Pause kind) {
    report_through(step);
    const Excuse excuse(parts_.group);
    require_identical_replicas(parts_.model, optimizer_, parts_.group);
    if (kind != Pause::kCheck) {
      optimizer_.with_common_weights([&] {
        kind == Pause::kSave ? start_saving() : evaluate_and_save(step, kind == Pause::kEpochEnd);
      });
    }
    for (Callback* callback : callbacks_) callback->on_pause(step);
    // Rank 0 may have had the most to do, and the next collective may be NCCL's, which would count
    // the wait against its timeout.
    parts_.group.barrier();
    step_clock_.restart();
  }

  /// The evaluation is recorded before the save, so that a resume from this step keeps its line.
  void evaluate_and_save(std::int64_t step, bool is_epoch_end) {
    if (rescue_)
      fixed_options_ = {step, rescue_options(is_epoch_end ? kEpochEndOwedKey : kEvaluationOwedKey)};
    const std::optional<EvalReport> evaluation = evaluate(step);
    const bool was_cut_short = parts_.evaluator != nullptr && !evaluation;
    interrupted_ = interrupted_ || was_cut_short;
    requests_.save |= is_epoch_end && since_save_.elapsed() >= parts_.shortest_between_saves;
    const TrainerRequests all = agree({}).callbacks;
    const bool is_best = all.save_as_best && evaluation;

    if (is_epoch_end || (stopped_ && step != resumed_step_)) {
      const EpochReport report{step, epoch_of(step), evaluation,
                               step == parts_.last_step || stopped_};
      for (Callback* callback : callbacks_) callback->on_epoch_end(report);
    } else if (evaluation) {
      log::info(fmt::format("step {}: {}", step, to_text(*evaluation)));
    }
    // The resumed checkpoint is already marked as not yet evaluated.
    if (!parts_.saves || (was_cut_short && !is_epoch_end && step == resumed_step_)) return;
    if (all.save || is_best || is_over()) start_saving(is_best, was_cut_short);
  }

  /// A signal cuts the evaluation short, since SLURM kills the job soon after it.
  std::optional<EvalReport> evaluate(std::int64_t step) {
    if (parts_.evaluator == nullptr) return std::nullopt;
    const trace::Span span("evaluate");
    const std::optional<Score> score =
        parts_.evaluator->evaluate_unless([&] { return is_signalled(); });
    if (!score) return std::nullopt;
    require_finite(*score, parts_.split, step);
    last_evaluation_ = {step,         epoch_of(step), *score,
                        parts_.split, false,          parts_.evaluator->confusion()};
    for (Callback* callback : callbacks_) callback->on_evaluation(*last_evaluation_, requests_);
    return last_evaluation_;
  }

  CheckpointOptions checkpoint_options() const {
    CheckpointOptions options = parts_.checkpoints;
    for (Callback* callback : callbacks_) callback->on_save(options.notes);
    return options;
  }

  void start_saving(bool is_best = false, bool evaluation_is_owed = false) {
    const trace::Span span("save");
    CheckpointOptions options = checkpoint_options();
    if (evaluation_is_owed) options.notes[kEvaluationOwedKey] = "yes";
    CheckpointOptions with_best = options;
    with_best.is_best = is_best;
    const bool is_whole = optimizer_.strategy().updated_shards() == nullptr;
    writer_.start(parts_.model, optimizer_, std::move(with_best),
                  rescue_ && rescue_->is_deputy() && is_whole);
    // The spare copies will move on, and no survivor could write these best weights later.
    if (is_best && spares() != nullptr) writer_.finish();
    fixed_options_ = {optimizer_.steps(), std::move(options)};
    since_save_.restart();
  }

  /// `owed` is the key that marks what is left to do after the step, or null.
  CheckpointOptions rescue_options(const char* owed) const {
    CheckpointOptions options = checkpoint_options();
    if (owed != nullptr) options.notes[owed] = "yes";
    return options;
  }

  std::optional<CheckpointOptions> prepare_rescue(std::int64_t step) {
    // With spare copies, an epoch has not ended until its best weights are written.
    const bool has_best = writer_.finish_alone(parts_.out) || spares() != nullptr;
    if (!has_best) return std::nullopt;
    report_through(step);
    count_batches_through(step);
    const char* owed = is_due_to_evaluate(step) ? kEvaluationOwedKey : nullptr;
    CheckpointOptions options = fixed_options_.first == step
                                    ? fixed_options_.second
                                    : rescue_options(ends_epoch(step) ? kEpochEndOwedKey : owed);
    options.notes[kRecentRecordsKey] = recent_records_.lines();
    return options;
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
  std::vector<Callback*> callbacks_;
  const std::int64_t resumed_step_;
  /// The last step that the callbacks have been told of.
  std::int64_t reported_;
  /// The run's steps minus the model's count of batches.
  const std::int64_t uncounted_steps_;
  /// The learning rates of the steps that the callbacks have not been told of.
  std::deque<double> unreported_rates_;
  /// What this rank's callbacks have asked for since the ranks last agreed.
  TrainerRequests requests_;
  bool stopped_ = false;
  bool interrupted_ = false;
  std::optional<EvalReport> last_evaluation_;
  Stopwatch step_clock_;
  Stopwatch since_save_;
  std::optional<AsynchronousRounds> rounds_;
  RecentRecords recent_records_;
  /// The options of a survivor's checkpoint of this step. While an epoch ends, the callbacks' state
  /// is ahead of what is saved, such as the best weights, so these are taken before that.
  std::pair<std::int64_t, CheckpointOptions> fixed_options_;
  std::optional<Rescue> rescue_;
  CheckpointWriter writer_;
};

}  // namespace

TrainResult run_training_loop(const LoopParts& parts, const Metadata& checkpoint) {
  return TrainingLoop(parts).run(checkpoint);
}

const Batch& next_batch(BatchSource& batches, std::int64_t step) {
  const Batch* batch = batches.next();
  if (batch == nullptr || batch->step != step)
    throw InputError(fmt::format("the batch source has no batch for step {}", step));
  return *batch;
}

void require_finite(const Score& score, std::string_view split, std::int64_t step) {
  if (std::isfinite(score.loss_sum)) return;
  throw_on_every_rank(Error(
      fmt::format("training has diverged: the {} loss at step {} is not finite; try a lower rate",
                  split, step)));
}

}  // namespace halay
