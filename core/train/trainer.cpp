#include "halay/train/trainer.h"

#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/terminal.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "core/io/json.h"
#include "core/parallel/strategy.h"
#include "core/train/best_score.h"
#include "core/train/progress.h"
#include "core/train/recent_records.h"
#include "core/train/signal_handlers.h"
#include "core/train/time_log.h"
#include "core/train/training_loop.h"
#include "halay/checkpoint/weights.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"

namespace halay {
namespace {

/// A checkpoint's metadata has `BatchSource::description` under this key.
constexpr const char* kBatchesKey = "halay.batches";
/// The epochs of a trial are often shorter than a save.
constexpr Seconds kShortestBetweenTrialSaves{5};

}  // namespace

struct Trainer::State {
  Communicator& group;
  Path out;
  bool is_trial = false;
  /// Only rank 0 has the folder.
  std::optional<RunFolder> folder;
  Metadata checkpoint;
  std::vector<Callback*> callbacks;
  bool is_fitted = false;
  std::optional<Lifeline> lifeline;

  /// From here on, a rank may exit as it likes without being taken for lost.
  void end_in_order() {
    lifeline.reset();
    if (!out.empty() && !is_trial) supervision::report(supervision::kTrained);
  }

  /// Lets the other ranks save, since they cannot go on without this one.
  void end_alone() {
    if (!lifeline) return;
    if (folder) folder->leave_to_survivors();
    lifeline->announce({group.rank(), fmt::format("no answer from rank {} on {}: it has failed",
                                                  group.rank(), group.host_of(group.rank()))});
  }
};

/// One call of `fit`. It checks all input on all ranks before it writes anything.
class Trainer::Fit {
 public:
  Fit(State& state, LoopParts loop, const DataSplits& data, const TrainOptions& options)
      : state_(state),
        group_(state.group),
        loop_(std::move(loop)),
        options_(options),
        validation_(data.validation),
        // `open_data` gives the validation split as the test split too, if there is no other.
        test_(data.test != data.validation ? data.test : nullptr),
        schema_(data.schema),
        training_samples_(data.train ? data.train->size() : 0) {}

  TrainResult run() {
    check_options();
    plan_run();
    set_weights();
    plan_evaluation();

    const std::int64_t step = loop_.optimizer.steps();
    const bool is_complete = step >= loop_.last_step || best_->has_run_out(step);
    TrainResult result =
        is_complete && !owes_evaluation(state_.checkpoint) ? finish_complete_run() : train();
    if (result.status == TrainResult::Status::kInterrupted) {
      log::info(
          fmt::format("stopped on a signal after step {}, which is saved; run it again to go on",
                      result.steps));
    } else {
      loop_.optimizer.strategy().adopt_common_weights(result.steps);
      if (evaluator_ && validation_ && test_) score_test_split(result);
    }
    // A launcher may repeat its signal, which must not kill a job that is about to end in order.
    if (result.status == TrainResult::Status::kInterrupted && handlers_) handlers_->release();
    if (loop_.folder != nullptr) loop_.folder->note_end(result.steps, state_after(result));
    return result;
  }

 private:
  /// Returns the split that is scored after each epoch, or null.
  const DatasetPointer& watched() const { return validation_ ? validation_ : test_; }

  bool resumes() const { return !state_.checkpoint.empty(); }

  RunState state_after(const TrainResult& result) const {
    // A trial that halving has given only a part of its steps may yet go on.
    const bool is_part = state_.is_trial && result.steps < loop_.schedule.total_steps;
    return result.status == TrainResult::Status::kInterrupted || is_part ? RunState::kStopped
                                                                         : RunState::kFinished;
  }

  void check_options() {
    // Ranks that differ in any of these would wait in different collectives, or compute apart.
    const RateSchedule& schedule = options_.schedule;
    require_same(group_, "the batches", loop_.batches.description());
    for (const auto& [name, value] : std::initializer_list<std::pair<const char*, std::string>>{
             {"epochs", std::to_string(options_.epochs)},
             {"steps", std::to_string(options_.steps)},
             {"schedule", fmt::format("rate {}, warm-up {}, decay {} over {} to {}", schedule.peak,
                                      schedule.warmup_steps, static_cast<int>(schedule.decay),
                                      schedule.total_steps, schedule.minimum)},
             {"evaluate", fmt::to_string(options_.evaluate)},
             {"eval_every", std::to_string(options_.eval_every)},
             {"metric", options_.metric ? name_of(*options_.metric) : "the default"},
             {"early_stop", std::to_string(options_.early_stop)},
             {"checkpoint_every", std::to_string(options_.checkpoint_every)},
             {"spare_copies", std::to_string(options_.spare_copies)},
             {"quiet", fmt::to_string(options_.quiet)}})
      require_same(group_, fmt::format("TrainOptions::{}", name), value);
    for (const auto& [name, split] :
         {std::pair("the validation data", validation_), {"the test data", test_}})
      require_same(group_, name, split ? split->fingerprint() : "none");
    run_together(group_, [&] {
      if (options_.epochs <= 0 && options_.steps <= 0)
        throw InputError("TrainOptions needs epochs or steps above 0");
      if (!(schedule.minimum >= 0)) throw InputError("RateSchedule::minimum must be at least 0");
      if (options_.keep < 1) throw InputError("TrainOptions::keep must be at least 1");
      if (!options_.settings.empty() && !parse_json(options_.settings).is_object())
        throw InputError("TrainOptions::settings must be a JSON object");
      if (options_.early_stop > 0 && (!options_.evaluate || (!validation_ && schema_.format > 1)))
        throw InputError("TrainOptions::early_stop needs a validation split that is evaluated");
      const Graph& graph = loop_.model.graph();
      metric_ = choose_metric(options_.metric, graph.loss_spec().traits, graph.name());
      if (watched())
        require_room_for(metric_, watched()->size() * element_count(graph.output_shape()));
    });
  }

  void plan_run() {
    const std::int64_t by_epochs = options_.epochs * loop_.batches.steps_per_epoch();
    loop_.last_step = std::min(by_epochs > 0 ? by_epochs : INT64_MAX,
                               options_.steps > 0 ? options_.steps : INT64_MAX);
    loop_.schedule = options_.schedule;

    if (loop_.schedule.total_steps == 0) loop_.schedule.total_steps = loop_.last_step;

    loop_.saves = !state_.out.empty();
    loop_.out = state_.out;
    loop_.folder = state_.folder ? &*state_.folder : nullptr;
    loop_.lifeline = state_.lifeline ? &*state_.lifeline : nullptr;
    loop_.checkpoints = {
        options_.keep, options_.settings, {{kBatchesKey, loop_.batches.description()}}};
    loop_.checkpoint_every = options_.checkpoint_every;
    if (state_.is_trial) loop_.shortest_between_saves = kShortestBetweenTrialSaves;
    loop_.spare_copies = options_.spare_copies;
    if (!schema_.sample.empty()) loop_.model.metadata[kSchemaKey] = schema_.to_json();
  }

  void set_weights() {
    run_on_root(group_, [&] {
      if (loop_.folder != nullptr) loop_.folder->require_model(loop_.model.graph().name());
      const std::string saved = entry_of(state_.checkpoint, kBatchesKey);
      if (saved.empty() || saved == loop_.batches.description()) return;
      reject_file(state_.out,
                  fmt::format("holds a run on {}, but these batches are {}; choose another folder",
                              saved, loop_.batches.description()));
    });
    if (resumes()) {
      restore_checkpoint(loop_.folder != nullptr ? loop_.folder->take_checkpoint() : std::nullopt,
                         loop_.model, loop_.optimizer, group_);
    } else if (loop_.optimizer.steps() == 0) {
      broadcast_parameters(loop_.model, group_);
    }
  }

  void plan_evaluation() {
    loop_.split = validation_ ? "validation" : "test";
    loop_.eval_every = options_.eval_every;
    // The test split chooses nothing, except in a run of format 1, which keeps that rule.
    const DatasetPointer choosing = schema_.format == 1 ? watched() : validation_;
    const std::string fingerprint = choosing ? choosing->fingerprint() : "";

    best_.emplace(BestScore::Rules{.data = fingerprint,
                                   .metric = metric_,
                                   .patience = options_.early_stop,
                                   .steps_per_epoch = loop_.batches.steps_per_epoch(),
                                   .breaks_ties = schema_.format > 1,
                                   .eval_every = options_.eval_every,
                                   .last_step = loop_.last_step},
                  state_.checkpoint);
    run_together(group_, [&] {
      if (options_.evaluate && watched())
        loop_.evaluator = &evaluator_.emplace(watched(), loop_.model, group_, schema_);
    });
  }

  TrainResult train() {
    for (Callback* callback : state_.callbacks) callback->on_setup();
    if (loop_.saves) {
      handlers_.emplace();
      catch_stop_signals();
    }
    run_on_root(group_, [&] { begin_records(); });

    TimeLeft time_left({.every = options_.eval_every,
                        .samples = evaluator_ ? watched()->size() : 0,
                        .test_samples = evaluator_ && validation_ && test_ ? test_->size() : 0},
                       records_ != nullptr ? &records_->history() : nullptr);
    Progress progress(options_.log_every,
                      group_.rank() == 0 && !state_.is_trial ? terminal_columns() : 0, time_left);
    TimeLog times(loop_.batches, loop_.optimizer, group_, records_);
    if (records_ != nullptr) loop_.callbacks.push_back(records_);
    if (!state_.is_trial) loop_.callbacks.push_back(&*best_);
    loop_.callbacks.push_back(&time_left);
    if (!options_.quiet && group_.rank() == 0) loop_.callbacks.push_back(&progress);
    if (!options_.quiet) loop_.callbacks.push_back(&times);
    loop_.callbacks.insert(loop_.callbacks.end(), state_.callbacks.begin(), state_.callbacks.end());

    TrainResult result = run_training_loop(loop_, state_.checkpoint);
    if (result.status == TrainResult::Status::kStoppedEarly && best_->has_run_out(result.steps))
      log::info("stopping early: " + best_->describe() +
                (loop_.saves ? ", and best.safetensors has its weights" : ""));
    return result;
  }

  /// Makes the first write to the run folder. Only rank 0 calls it.
  void begin_records() {
    if (loop_.folder == nullptr) return;
    const std::int64_t step = loop_.optimizer.steps();
    const nlohmann::json usual{
        {"batches", loop_.batches.description()},
        {"lr", loop_.schedule.peak > 0 ? loop_.schedule.peak : loop_.optimizer.learning_rate()},
        {"optimizer", loop_.optimizer.name()}};
    records_ = &loop_.folder->begin(
        {.model = loop_.model.graph().name(),
         .settings = options_.settings.empty() ? json_text(usual) : options_.settings,
         .step = step,
         .resumes = resumes(),
         .evaluates_first = owes_evaluation(state_.checkpoint),
         .keep = options_.keep,
         .log_every = options_.log_every,
         .recent_records = entry_of(state_.checkpoint, kRecentRecordsKey)});
    if (best_->discards_saved_score()) loop_.folder->set_best_aside(step);
    if (state_.is_trial) records_->skip_confusion_before(loop_.last_step);
    records_->set_class_names(schema_.class_names);
    records_->history().note_launch(
        {.step = step,
         .last_step = loop_.last_step,
         .samples_per_step = static_cast<double>(training_samples_) /
                             static_cast<double>(loop_.batches.steps_per_epoch()),
         .device = loop_.model.device().description(),
         .metric = name_of(metric_),
         .hosts = hosts_of(group_)});
  }

  TrainResult finish_complete_run() {
    TrainResult result{.steps = loop_.optimizer.steps()};
    if (result.steps < loop_.last_step) result.status = TrainResult::Status::kStoppedEarly;
    if (loop_.saves) {
      log::info(fmt::format(
          "{} is already at step {}, and stays as it is; to go on, raise {}", state_.out.string(),
          result.steps, best_->has_run_out(result.steps) ? "--early-stop" : "--epochs or --steps"));
    }
    loop_.optimizer.with_common_weights([&] {
      // The last launch may have been killed between writing its checkpoint and its weights.
      if (resumes()) save_weights(state_.out / run_files::kWeights, loop_.model, group_);
      if (evaluator_) result.evaluation = report_of(evaluator_->evaluate(), loop_.split);
    });
    return result;
  }

  EvalReport report_of(const Score& score, const std::string& split) const {
    const std::int64_t step = loop_.optimizer.steps();
    return {step,  divide_up(step, loop_.batches.steps_per_epoch()),
            score, split,
            false, evaluator_->confusion()};
  }

  /// Scores the test split once all is saved. With early stopping, the run's result is its best
  /// weights.
  void score_test_split(TrainResult& result) {
    const Path best = state_.out / run_files::kBestWeights;
    TensorFile weights;
    run_on_root(group_, [&] {
      if (loop_.saves && options_.early_stop > 0 && std::filesystem::exists(best))
        weights = open_safetensors(best);
    });
    const bool is_of_best = !broadcast_text(group_, weights.tensors.empty() ? "" : "yes").empty();
    run_together(group_, [&] { evaluator_.emplace(test_, loop_.model, group_, schema_); });

    if (is_of_best) import_weights(loop_.model, std::move(weights), best, group_);
    const std::optional<Score> score =
        evaluator_->evaluate_unless([&] { return loop_.saves && stop_requested(); });
    if (!score) {
      log::info("stopped on a signal before the test score; run it again for that");
      result.status = TrainResult::Status::kInterrupted;
      return;
    }

    require_finite(*score, "test", loop_.optimizer.steps());
    EvalReport report = report_of(*score, "test");
    report.is_of_best = is_of_best;
    run_on_root(group_, [&] {
      if (!loop_.saves || ends_with_test_score(state_.out / run_files::kMetrics)) return;
      if (records_ == nullptr) begin_records();
      records_->append(report);
    });
    result.evaluation = std::move(report);
  }

  State& state_;
  Communicator& group_;
  LoopParts loop_;
  const TrainOptions& options_;
  DatasetPointer validation_;
  DatasetPointer test_;
  const Schema& schema_;
  std::int64_t training_samples_;
  Metric metric_ = Metric::kLoss;
  std::optional<BestScore> best_;
  std::optional<Evaluator> evaluator_;
  std::optional<SavedSignalHandlers> handlers_;
  /// This is null on every rank but 0, and until the first write.
  RunRecords* records_ = nullptr;
};

Trainer::Trainer(Communicator& group, Path out, Role role)
    : state_(new State{.group = group, .out = std::move(out), .is_trial = role == Role::kTrial}) {
  require_same(group, "the run folder", state_->out.empty() ? "none" : "one");
  if (state_->out.empty()) return;
  run_on_root(group, [&] {
    state_->checkpoint =
        state_->folder.emplace(state_->out, state_->is_trial).checkpoint_metadata();
  });
  state_->checkpoint = broadcast_metadata(group, state_->checkpoint);
  if (state_->is_trial) return;

  supervision::report(supervision::kTraining);
  if (group.size() == 1) return;
  // This comes first, so that the lifeline's sockets stay this process's alone.
  supervision::hide_death_from_launcher();
  state_->lifeline.emplace(group);
}

Trainer::~Trainer() = default;

const Metadata& Trainer::checkpoint_metadata() const { return state_->checkpoint; }

void Trainer::add(Callback& callback) { state_->callbacks.push_back(&callback); }

TrainResult Trainer::fit(Model& model, DistributedOptimizer& optimizer, BatchSource& batches,
                         const DataSplits& data, const TrainOptions& options) {
  if (std::exchange(state_->is_fitted, true))
    throw_on_every_rank(InputError("a Trainer can be fitted once; to go on, make a new one"));
  try {
    TrainResult result =
        Fit(*state_, {model, optimizer, batches, state_->group}, data, options).run();
    state_->end_in_order();
    return result;
  } catch (const std::exception& failure) {
    if (state_->folder) {
      const bool no_memory = dynamic_cast<const std::bad_alloc*>(&failure) != nullptr;
      state_->folder->note_end(optimizer.steps(), state_after_error(failure.what()),
                               no_memory ? "out of memory" : failure.what());
    }
    if (dynamic_cast<const CommunicationError*>(&failure) != nullptr && !state_->is_trial)
      supervision::report(supervision::kPeerLost);
    const auto* error = dynamic_cast<const Error*>(&failure);
    error != nullptr && error->on_every_rank() ? state_->end_in_order() : state_->end_alone();
    throw;
  } catch (...) {
    state_->end_alone();
    throw;
  }
}

}  // namespace halay
