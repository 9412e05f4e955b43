#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/base/text.h"
#include "core/checkpoint/snapshot.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/training_data.h"
#include "core/train/run_folder.h"
#include "core/train/stepper.h"
#include "core/train/trainer.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/learner.h"
#include "launcher/runtime/start_log.h"
#include "launcher/runtime/text_samples.h"
#include "launcher/settings/job_flags.h"
#include "launcher/settings/model_flags.h"
#include "launcher/settings/run_settings.h"
#include "launcher/settings/train_flags.h"

namespace halay::cli {
namespace {

/// One launch of `train`. Each stage ends with all ranks agreeing that it went well, and nothing
/// is written before all input has been checked.
class Launch {
 public:
  Launch(const std::shared_ptr<Session>& session, const Flags& flags)
      : flags_(flags), world_(session->world()) {
    run_together(world_, [&] {
      definition_ = find_model(flags.required_text("model"));
      data_path_ = flags.required_text("data");
      plan_.run = flags.required_text("out");
    });
    job_.emplace(session, job_options(flags));
  }

  void run() {
    open_folder();
    settle_settings();
    open_splits();
    build();
    set_weights();
    const std::int64_t step = learner_->optimizer().steps();
    const Sampler& sampler = learner_->loader().sampler();
    const bool has_run_out = step % sampler.steps_per_epoch() == 0 && plan_.best &&
                             plan_.best->has_run_out(sampler.epoch_of(step));
    const bool trains =
        (step < plan_.schedule.total_steps && !has_run_out) || plan_.evaluation_is_owed;
    std::optional<EvalReport> last = trains ? train_to_the_end() : finish_complete_run(has_run_out);
    if (evaluator_ && data_.validation && data_.test) last = score_test_split();
    if (last) print_result(world_, flags_.on("json") ? to_json(*last) : to_text(*last));
    if (split_) split_->close();
    job_->close();
  }

 private:
  std::optional<EvalReport> train_to_the_end() {
    cache_splits();
    const std::unique_ptr<Timeline> timeline = open_timeline(flags_, world_);
    catch_stop_signals();
    run_on_root(world_, [&] { records_ = begin_records(); });
    log_start();
    Model& model = learner_->model();
    const DatasetPointer prompts = watched() ? watched() : data_.train;
    return train(plan_, {.model = model,
                         .optimizer = learner_->optimizer(),
                         .loader = learner_->loader(),
                         .group = job_->world(),
                         .evaluator = evaluator_ ? &*evaluator_ : nullptr,
                         .records = records_ ? &*records_ : nullptr,
                         .timeline = timeline.get(),
                         .sample = [&](std::int64_t step) {
                           print_text_samples(world_, model, *prompts, data_.schema, step,
                                              flags_.on("json"));
                         }});
  }

  /// The split that is scored after each epoch, or null.
  const DatasetPointer& watched() const { return data_.validation ? data_.validation : data_.test; }

  RunRecords begin_records() {
    const std::int64_t step = learner_->optimizer().steps();
    RunRecords records = folder_->begin(plan_.checkpoints, step);
    if (sets_best_aside_) folder_->set_best_aside(step);
    std::vector<std::string> hosts(world_.size());
    for (int rank = 0; rank < world_.size(); ++rank) hosts[rank] = world_.host_of(rank);
    records.note_launch(step, hosts, job_->device().description(), metric_,
                        data_.schema.class_names);
    return records;
  }

  std::int64_t count(const std::string& flag, std::int64_t otherwise) const {
    return settings_.adjustable().get<std::int64_t>(flag).value_or(otherwise);
  }

  void open_folder() {
    require_same(world_, "--model", definition_.name);
    require_same(world_, "the checksum of --model", definition_.fingerprint);
    std::string init;
    run_on_root(world_, [&] {
      checkpoint_ = folder_.emplace(plan_.run, definition_.name).take_checkpoint();
      if (checkpoint_ || !flags_.has("init")) return;
      init = weights_file(flags_.required_text("init"));
      init_.file = open_safetensors(init);
      init_checksum_ = checksum_of_file(init);
    });
    // Only rank 0 needs to have been given the file.
    init_.path = broadcast_text(world_, init);
    init_.schema = WeightsNotes::share(world_, init_.file, init_.path).schema;
    resuming_ = !broadcast_text(world_, checkpoint_ ? "yes" : "").empty();
    plan_.evaluation_is_owed = !saved_note(TrainingPlan::kOwedKey).empty();
  }

  /// Collective.
  std::string saved_note(const std::string& key) const {
    return broadcast_text(world_, checkpoint_ ? checkpoint_->content.note(key) : "");
  }

  void settle_settings() {
    const std::string saved = broadcast_text(world_, checkpoint_ ? checkpoint_->settings : "");
    run_together(world_, [&] {
      settings_ = resuming_
                      ? RunSettings::resume(saved, flags_, definition_, world_.size())
                      : RunSettings::resolve(flags_, definition_, world_.size(), init_.schema);
      definition_ = settings_.applied_to(definition_);
      reading_ = settings_.reading(definition_);
      refuse_impossible_pairs();
    });
    // Ranks that differ in any of these would compute apart, or wait in different collectives.
    for (const auto& [name, value] : settings_.values().values) {
      require_same(world_, "--" + name, to_text(value));
    }
    Flags given = settings_.adjustable();
    given.add_defaults(flags_, {});
    for (const std::string name :
         {"epochs", "steps", "checkpoint-every", "no-eval", "cache-mib", "compression",
          "sample-every", "early-stop", "metric", "validation", "validation-data", "test-data"}) {
      const std::string value =
          given.has(name) && !name.ends_with("-data") ? to_text(given.values.at(name)) : "it";
      require_same(world_, "--" + name, given.has(name) ? value : "no such flag");
    }
    run_on_root(world_, [&] {
      if (!flags_.has("init")) return;
      const Path init = flags_.required_text("init");
      resuming_ ? settings_.require_same_init(init) : settings_.bind_init(init, init_checksum_);
    });
    plan_.checkpoint_every = count("checkpoint-every", 0);
    plan_.log_every = count("log-every", 0);
    plan_.sample_every = count("sample-every", 0);
  }

  void refuse_impossible_pairs() const {
    if (count("early-stop", 0) > 0 && flags_.on("no-eval"))
      throw InputError(
          "--early-stop goes by the evaluations, which --no-eval leaves out; drop one, or give "
          "--early-stop 0");
    if (flags_.get<std::int64_t>("model-parallel") > 1 &&
        settings_.distributed_options().sync.every > 0)
      throw InputError("--model-parallel and --sync-every cannot be combined");
    if (count("sample-every", 0) > 0 && definition_.input != InputKind::kWords) {
      throw InputError(
          fmt::format("--sample-every prints text, but {} is no model of words", definition_.name));
    }
  }

  void open_splits() {
    follow(init_, outputs_in(world_, init_.file, definition_), reading_);
    if (resuming_)
      reading_.known =
          WeightsNotes::share(world_, checkpoint_ ? checkpoint_->content : init_.file, plan_.run)
              .schema;
    const TrainingData opened(data_path_, reading_, {&world_, job_->threads()});
    data_ = opened.splits();
    can_mirror_ = opened.can_mirror();
    const std::string fingerprint = data_.train->fingerprint();
    require_same(world_, "the training data", fingerprint);
    run_together(world_, [&] {
      settings_.bind_data(fingerprint);
      metric_ = metric_for(settings_.adjustable(), definition_, data_.schema);
    });
    plan_.split = data_.validation ? "validation" : "test";
    plan_.checkpoints.keep = count("keep", plan_.checkpoints.keep);
    recall_best_score();
    if (plan_.best || count("early-stop", 0) == 0) return;
    throw_on_every_rank(InputError(
        fmt::format("--early-stop needs a validation split, but {}; give --validation-data{}",
                    resuming_ ? "this run has trained on all its data" : "no sample is held out",
                    resuming_ ? ", or start a new run" : "")));
  }

  /// A best score on other data, or by another metric, is no measure for this launch.
  void recall_best_score() {
    constexpr const char* kValidationKey = "halay.test_data";  // Format 1 has named it.
    constexpr const char* kMetricKey = "halay.metric";
    const std::string best = saved_note(BestScore::kMetadataKey);
    sets_best_aside_ = !best.empty();
    // A run of format 1 goes on choosing by the split that it began with.
    if (!data_.validation && (settings_.format() > 1 || !data_.test)) return;
    const std::string fingerprint = watched()->fingerprint();
    require_same(world_, "the " + plan_.split + " data", fingerprint);
    plan_.checkpoints.notes = {{kValidationKey, fingerprint}, {kMetricKey, name_of(metric_)}};
    const std::string metric = saved_note(kMetricKey);
    if (saved_note(kValidationKey) == fingerprint && (metric.empty() || metric == name_of(metric_)))
      sets_best_aside_ = false;
    plan_.best.emplace(metric_, count("early-stop", 0), sets_best_aside_ ? "" : best,
                       settings_.format());
  }

  void cache_splits() const {
    const std::optional<std::int64_t> mib = flags_.get<std::int64_t>("cache-mib");
    const std::int64_t limit_bytes = mib ? *mib << 20 : free_memory_bytes() / 2;
    data_.train->cache(world_, limit_bytes);
    if (evaluator_) watched()->cache(world_, limit_bytes - data_.train->cached_bytes());
    // A resume decodes each image on first use, since the first launch has found them all whole.
    if (!resuming_) data_.train->fill_cache(world_, job_->threads());
    if (evaluator_ && !resuming_) watched()->fill_cache(world_, job_->threads());
  }

  void build() {
    Communicator& world = job_->world();
    split_ = split_for(flags_, world);
    learner_.emplace(Learner::Order{definition_, settings_, data_, can_mirror_}, *job_, world,
                     split_.get());
    settings_ = learner_->settings();
    plan_.schedule = learner_->schedule();
    plan_.checkpoints.settings = settings_.to_json();
    run_together(world_, [&] {
      if (!flags_.on("no-eval") && watched())
        evaluator_.emplace(watched(), learner_->model(), world);
    });
  }

  void set_weights() {
    if (!resuming_) return learner_->start(std::move(init_));
    restore_checkpoint(std::exchange(checkpoint_, {}), learner_->model(), learner_->optimizer(),
                       job_->world());
  }

  void log_start() {
    const Model& model = learner_->model();
    for (const std::string& line : model.graph().summary()) log::info(line);
    log::info(fmt::format("{}: {} parameters; {}", definition_.name,
                          model.layout().parameter_count(), describe_splits(data_)));
    for (const std::string& line : data_.schema.summary()) log::info(line);
    if (split_) log_split(*split_, model.layout());
    if (data_.held_out) log::info("the validation samples are held out of the training data");
    if (!watched()) log::info("no sample is held out, so nothing is evaluated");
    if (reading_.initial && definition_.input == InputKind::kWords && flags_.has("min-count"))
      log::warning("--min-count has no effect: the vocabulary is that of --init");
    if (compression_in(settings_.adjustable()) != Compression::kNone)
      log_compression(flags_, *job_);
    if (resuming_) {
      log::info(fmt::format(
          "resuming after step {}: weights, global batch and rate come from the checkpoint",
          learner_->optimizer().steps()));
    }
    log::info(fmt::format("{}; {} an epoch, until step {}", settings_.summary(),
                          counted(learner_->loader().sampler().steps_per_epoch(), "step"),
                          plan_.schedule.total_steps));
  }

  std::optional<EvalReport> finish_complete_run(bool has_run_out) {
    const std::int64_t step = learner_->optimizer().steps();
    log::info(fmt::format("{} is already at step {}, and stays as it is; to go on, raise {}",
                          plan_.run.string(), step,
                          has_run_out ? "--early-stop" : "--epochs or --steps"));
    std::optional<EvalReport> report;
    learner_->optimizer().with_common_weights([&] {
      // The last launch may have been killed between its checkpoint and its weights.
      save_weights(weights_path(plan_.run), learner_->model(), job_->world());
      if (evaluator_) report = report_of(evaluator_->evaluate(), plan_.split);
    });
    return report;
  }

  EvalReport report_of(const Score& score, const std::string& split) {
    const std::int64_t step = learner_->optimizer().steps();
    return {step, learner_->loader().sampler().epoch_of(step), score, split};
  }

  /// Once all is saved. With --early-stop, the run's result is its best weights.
  EvalReport score_test_split() {
    Model& model = learner_->model();
    const Path best = best_weights_path(plan_.run);
    TensorFile weights;
    run_on_root(world_, [&] {
      if (count("early-stop", 0) > 0 && std::filesystem::exists(best))
        weights = open_safetensors(best);
    });
    const bool is_of_best = !broadcast_text(world_, weights.tensors.empty() ? "" : "yes").empty();
    run_together(world_, [&] { evaluator_.emplace(data_.test, model, job_->world()); });
    std::optional<Score> score;
    learner_->optimizer().with_common_weights([&] {
      if (is_of_best) import_weights(model, std::move(weights), best, job_->world());
      score = evaluator_->evaluate_unless(stop_requested);
    });
    if (!score) throw Stopped("stopped on a signal before the test score; run it again for that");
    require_finite(*score, "test", learner_->optimizer().steps());
    EvalReport report = report_of(*score, "test");
    report.is_of_best = is_of_best;
    run_on_root(world_, [&] {
      if (!records_ && !ends_with_test_score(plan_.run / "metrics.jsonl"))
        records_ = begin_records();
      if (records_) records_->append(report, evaluator_->confusion());
    });
    return report;
  }

  const Flags& flags_;
  Communicator& world_;
  models::Definition definition_;
  Path data_path_;
  TrainingPlan plan_;
  DataSplits data_;
  RunSettings settings_;
  DataOptions reading_;
  Metric metric_ = Metric::kLoss;
  bool resuming_ = false;
  bool can_mirror_ = false;
  bool sets_best_aside_ = false;
  InitialWeights init_;
  // On rank 0 only.
  std::string init_checksum_;
  std::optional<RunFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<RunRecords> records_;
  // Each of these uses the ones above it.
  std::optional<Context> job_;
  std::unique_ptr<Split> split_;
  std::optional<Learner> learner_;
  std::optional<Evaluator> evaluator_;
};

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model. With the same --out again, the run resumes.",
          .usage = "--model MODEL --data PATH --out DIR [FLAGS]",
          .groups = train_flags(),
          .examples = R"(
  Two epochs on two ranks:
    mpirun -np 2 halay train --model mnist-cnn --data DIR --out runs/first --epochs 2
  The same run, continued to four epochs on one rank:
    halay train --model mnist-cnn --data DIR --out runs/first --epochs 4
  A table, whose column "price" is to be predicted:
    halay train --model mlp --data houses.csv --label price --out runs/price
  Another batch and another optimizer:
    halay train --model mnist-cnn --data DIR --out runs/sgd --global-batch 128 \
        --optimizer sgd --lr 0.05 --momentum 0.9 --lr-schedule cosine
)",
          .rivals = rival_train_flags(),
          .run = [](const std::shared_ptr<Session>& session, const Flags& flags) {
            Launch(session, flags).run();
          }};
}

}  // namespace halay::cli
