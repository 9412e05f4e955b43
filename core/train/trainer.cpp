#include "core/train/trainer.h"

#include <cmath>
#include <future>
#include <utility>

#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/base/terminal.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/train/progress.h"
#include "core/train/stepper.h"
#include "core/train/time_split.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/parallel/replicas.h"
#include "halay/train/stop_signals.h"

namespace halay {
namespace {

constexpr Seconds kLongestUnsaved{600};
constexpr Seconds kTimesInterval{10};
constexpr std::int64_t kStepsBetweenChecks = 100;

class Trainer {
 public:
  Trainer(const TrainingPlan& plan, const TrainingParts& parts)
      : plan_(plan),
        parts_(parts),
        sampler_(parts.loader.sampler()),
        last_step_(plan.schedule.total_steps),
        progress_({.last_step = last_step_,
                   .last_epoch = sampler_.epoch_of(last_step_),
                   .line_every = plan.log_every,
                   .columns = parts.records != nullptr ? terminal_columns() : 0}),
        stepper_(parts.model, parts.optimizer, std::bind_front(&Trainer::report, this)) {}

  std::optional<EvalReport> run() {
    const std::int64_t first = parts_.optimizer.steps();
    if (plan_.evaluation_is_owed) after_step(first, {.save = true}, true);
    if (plan_.evaluation_is_owed && (first >= last_step_ || stops_early(first))) {
      finish_saving();
      return last_evaluation_;
    }
    for (const Batch& batch : parts_.loader.steps({parts_.optimizer.steps() + 1, last_step_ + 1})) {
      parts_.optimizer.set_learning_rate(plan_.schedule.at(batch.step));
      stepper_.step(batch);
      after_step(batch.step, agree_on_wishes());
      if (batch.step < last_step_ && stops_early(batch.step)) {
        log::info("stopping early: " + best_->describe());
        break;
      }
    }
    finish_saving();
    return last_evaluation_;
  }

 private:
  /// What any rank wants after a step.
  struct Wishes {
    bool stop = false;
    bool save = false;
    bool see_to_last_save = false;
  };

  enum class Verdict : std::uint8_t { kOrdinary, kBest, kInterrupted };

  bool stops_early(std::int64_t step) const {
    return step % sampler_.steps_per_epoch() == 0 && best_ &&
           best_->has_run_out(sampler_.epoch_of(step));
  }

  Wishes agree_on_wishes() {
    const bool written =
        writing_.valid() && writing_.wait_for(Seconds()) == std::future_status::ready;
    Wishes wishes{stop_requested(),
                  plan_.checkpoint_every == 0 && since_save_.elapsed() > kLongestUnsaved, written};
    parts_.group.allreduce(view_of(std::as_writable_bytes(std::span(&wishes, 1))), ReduceOp::kMax);
    return wishes;
  }

  void after_step(std::int64_t step, const Wishes& wishes, bool is_resumed = false) {
    const auto every = [&](std::int64_t steps) { return steps > 0 && step % steps == 0; };
    bool stops = wishes.stop && step < last_step_;
    const bool milestone = every(sampler_.steps_per_epoch()) || step == last_step_ || is_resumed;
    const bool saves = milestone || stops || wishes.save || every(plan_.checkpoint_every);
    if (wishes.see_to_last_save) finish_saving();
    if (!saves && !every(kStepsBetweenChecks) && !every(plan_.sample_every)) return;

    stepper_.pause([&] {
      const Excuse excuse(parts_.group);
      require_identical_replicas(parts_.model, parts_.optimizer, parts_.group);
      if (saves || every(plan_.sample_every)) {
        parts_.optimizer.with_common_weights([&] {
          if (every(plan_.sample_every) && !is_resumed) parts_.sample(step);
          // The evaluation's line comes before the save, so that a resume from this step keeps it.
          const Verdict verdict = milestone ? evaluate(step) : Verdict::kOrdinary;
          if (milestone && verdict != Verdict::kInterrupted) log_pause(step, is_resumed);
          stops = stops || verdict == Verdict::kInterrupted;
          if (milestone && !is_resumed) log_times(step);
          const bool is_saved_already = is_resumed && verdict == Verdict::kInterrupted;
          if (saves && !is_saved_already) start_saving(verdict);
        });
      }
      if (parts_.timeline != nullptr) parts_.timeline->flush();
      // Rank 0 may have had the most to do, and the next collective may be a GPU's, which knows no
      // excuse.
      parts_.group.barrier();
    });
    if (!stops) return;
    finish_saving();
    throw Stopped(fmt::format(
        "stopped on a signal after step {}, which is saved; run it again to go on", step));
  }

  void report(std::int64_t step, const Score& score, Seconds time) {
    require_finite(score, "training", step);
    stepping_ += time;
    if (parts_.records == nullptr) return;
    const StepReport report{step, sampler_.epoch_of(step), score, plan_.schedule.at(step),
                            time.count()};
    if (plan_.log_every == 0 || step % plan_.log_every == 0) parts_.records->append(report);
    progress_.on_step(report);
  }

  /// A stop must not wait for it, since SLURM kills the job soon after.
  Verdict evaluate(std::int64_t step) {
    std::optional<Score> score;
    if (parts_.evaluator != nullptr) {
      const trace::Span span("evaluate");
      score = parts_.evaluator->evaluate_unless(stop_requested);
      if (!score) return Verdict::kInterrupted;
      require_finite(*score, plan_.split, step);
      last_evaluation_ = {step, sampler_.epoch_of(step), *score, plan_.split};
      if (parts_.records != nullptr)
        parts_.records->append(*last_evaluation_, parts_.evaluator->confusion());
    }
    return score && (!best_ || best_->consider(*last_evaluation_)) ? Verdict::kBest
                                                                   : Verdict::kOrdinary;
  }

  void log_pause(std::int64_t step, bool is_resumed) {
    if (is_resumed && last_evaluation_)
      log::info(fmt::format("step {}: {}", step, to_text(*last_evaluation_)));
    if (!is_resumed && parts_.records != nullptr)
      progress_.on_pause(step, sampler_.epoch_of(step), last_evaluation_);
  }

  void log_times(std::int64_t step) {
    // Short epochs get one line for several.
    const bool is_due =
        step == last_step_ || stops_early(step) || since_times_.elapsed() > kTimesInterval;
    if (is_due) since_times_.restart();
    if (parts_.optimizer.lag() > 0) return is_due ? log_gpu_times(step) : void();
    const Seconds data = parts_.loader.waited();
    const Seconds waiting = parts_.optimizer.waited();
    const TimeSplit total{data.count(), (stepping_ - data - waiting).count(), waiting.count()};
    const TimeSplit fresh{total.data - recorded_.data, total.compute - recorded_.compute,
                          total.waiting - recorded_.waiting};
    recorded_ = total;
    const std::vector<TimeSplit> splits = gather_splits(parts_.group, fresh);
    if (parts_.records != nullptr) parts_.records->note_times(step, splits);
    unlogged_.resize(splits.size());
    std::transform(splits.begin(), splits.end(), unlogged_.begin(), unlogged_.begin(), std::plus());
    if (!is_due) return;
    log::info(fmt::format("up to epoch {}, time: {}", sampler_.epoch_of(step),
                          describe(std::exchange(unlogged_, {}), parts_.group)));
  }

  /// The host cannot tell a GPU's compute from its wait for NCCL.
  void log_gpu_times(std::int64_t step) const {
    log::info(fmt::format(
        "epoch {}, time so far: data {:.0f}%, and the rest in compute or waiting on the GPU",
        sampler_.epoch_of(step), 100 * parts_.loader.waited() / stepping_));
  }

  void start_saving(Verdict verdict) {
    const trace::Span span("save");
    CheckpointOptions options = plan_.checkpoints;
    if (best_) options.notes[BestScore::kMetadataKey] = best_->to_text();
    options.is_best = verdict == Verdict::kBest;
    if (verdict == Verdict::kInterrupted) options.notes[TrainingPlan::kOwedKey] = "yes";
    const auto write = [this](Snapshot snapshot) {
      // A checkpoint must not outlast the lines of its own steps in a power cut.
      if (parts_.records != nullptr) parts_.records->sync();
      std::move(snapshot).write(plan_.run);
    };
    const ShardedTensors scattered = scattered_state(parts_.model, parts_.optimizer, parts_.group);
    scattered.gather([&](NamedTensors tensors) {
      if (writing_.valid()) writing_.get();
      Snapshot snapshot(parts_.model, parts_.optimizer, options, std::move(tensors));
      // Other ranks' tensors can be fetched only while training stands still.
      if (!scattered.empty()) return write(std::move(snapshot));
      writing_ = std::async(std::launch::async, write, std::move(snapshot));
    });
    since_save_.restart();
  }

  /// A failure is thrown on every rank.
  void finish_saving() {
    run_on_root(parts_.group, [&] {
      if (writing_.valid()) writing_.get();
    });
  }

  const TrainingPlan& plan_;
  const TrainingParts& parts_;
  const Sampler& sampler_;
  std::int64_t last_step_;
  Progress progress_;
  Stepper stepper_;
  std::optional<EvalReport> last_evaluation_;
  std::optional<BestScore> best_ = plan_.best;
  Seconds stepping_{};
  TimeSplit recorded_;
  /// By rank.
  std::vector<TimeSplit> unlogged_;
  Stopwatch since_times_;
  Stopwatch since_save_;
  /// On rank 0. Its destructor waits, so a save under way survives a failure of the job.
  std::future<void> writing_;
};

}  // namespace

std::optional<EvalReport> train(const TrainingPlan& plan, const TrainingParts& parts) {
  return Trainer(plan, parts).run();
}

}  // namespace halay
