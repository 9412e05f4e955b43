#include <spdlog/fmt/ranges.h>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/run_folder.h"
#include "core/train/snapshot.h"
#include "core/train/trainer.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/cli/job_flags.h"
#include "launcher/cli/learner.h"
#include "launcher/cli/model_flags.h"
#include "launcher/cli/run_settings.h"
#include "launcher/cli/text_samples.h"
#include "launcher/cli/train_flags.h"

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
    recall_best_score();
    build();
    set_weights();
    const std::int64_t step = learner_->optimizer().steps();
    const Sampler& sampler = learner_->loader().sampler();
    const bool has_run_out =
        step % sampler.steps_per_epoch() == 0 && plan_.best.has_run_out(sampler.epoch_of(step));
    if ((step < plan_.schedule.total_steps && !has_run_out) || plan_.evaluation_is_owed) {
      train_to_the_end();
    } else {
      finish_complete_run(has_run_out);
    }
    if (split_) split_->close();
    job_->close();
  }

 private:
  void train_to_the_end() {
    cache_splits();
    const std::unique_ptr<Timeline> timeline = open_timeline(flags_, world_);
    catch_stop_signals();
    std::optional<RunRecords> records;
    run_on_root(world_, [&] { records = begin_records(); });
    log_start();
    Model& model = learner_->model();
    print(train(plan_, {.model = model,
                        .optimizer = learner_->optimizer(),
                        .loader = learner_->loader(),
                        .group = job_->world(),
                        .evaluator = evaluator_ ? &*evaluator_ : nullptr,
                        .records = records ? &*records : nullptr,
                        .timeline = timeline.get(),
                        .sample = [&](std::int64_t step) {
                          print_text_samples(world_, model, data_, step, flags_.on("json"));
                        }}));
  }

  RunRecords begin_records() {
    const std::int64_t step = learner_->optimizer().steps();
    RunRecords records = folder_->begin(plan_.checkpoints, step);
    if (has_other_test_data_ && evaluator_) folder_->set_best_aside(step);
    std::vector<std::string> hosts(world_.size());
    for (int rank = 0; rank < world_.size(); ++rank) hosts[rank] = world_.host_of(rank);
    records.note_launch(step, hosts, job_->device().description(), metric_,
                        data_.schema.class_names);
    return records;
  }

  std::int64_t count(const std::string& flag, std::int64_t otherwise) const {
    return flags_.get<std::int64_t>(flag).value_or(otherwise);
  }

  void open_folder() {
    require_same(world_, "--model", definition_.name);
    require_same(world_, "the checksum of --model", definition_.fingerprint);
    run_on_root(world_, [&] {
      checkpoint_ = folder_.emplace(plan_.run, definition_.name).take_checkpoint();
      if (!checkpoint_ && flags_.has("init"))
        init_ = open_safetensors(flags_.required_text("init"));
    });
    resuming_ = !broadcast_text(world_, checkpoint_ ? "yes" : "").empty();
    const std::string owed = checkpoint_ ? checkpoint_->content.note(TrainingPlan::kOwedKey) : "";
    plan_.evaluation_is_owed = !broadcast_text(world_, owed).empty();
  }

  void settle_settings() {
    const std::string saved = broadcast_text(world_, checkpoint_ ? checkpoint_->settings : "");
    run_together(world_, [&] {
      settings_ = resuming_ ? RunSettings::resume(saved, flags_, definition_)
                            : RunSettings::resolve(flags_, definition_, world_.size());
      definition_ = settings_.applied_to(definition_);
      reading_ = settings_.reading(definition_);
      metric_ = metric_for(flags_, definition_);
      if (flags_.has("early-stop") && flags_.on("no-eval"))
        throw InputError("--early-stop goes by the evaluations, which --no-eval leaves out");
      if (count("model-parallel", 1) > 1 && settings_.distributed_options().sync.every > 0)
        throw InputError("--model-parallel and --sync-every cannot be combined");
      if (flags_.has("sample-every") && definition_.input != InputKind::kWords) {
        throw InputError(fmt::format("--sample-every prints text, but {} is no model of words",
                                     definition_.name));
      }
    });
    // Ranks that differ in any of these would compute apart, or wait in different collectives.
    for (const auto& [name, value] : settings_.values().values) {
      require_same(world_, "--" + name, to_text(value));
    }
    for (const std::string name : {"epochs", "steps", "checkpoint-every", "no-eval", "cache-mib",
                                   "compression", "sample-every", "early-stop", "metric"}) {
      require_same(world_, "--" + name,
                   flags_.has(name) ? to_text(flags_.values.at(name)) : "no such flag");
    }
    plan_.checkpoint_every = count("checkpoint-every", 0);
    plan_.log_every = count("log-every", 0);
    plan_.sample_every = count("sample-every", 0);
  }

  void open_splits() {
    DataOptions options = reading_;
    options.test_data = flags_.get<std::string>("test-data");
    const TensorFile& start = checkpoint_ ? checkpoint_->content : init_;
    options.likely_classes = outputs_in(world_, start, definition_);
    const WeightsNotes notes =
        WeightsNotes::share(world_, start, flags_.get<std::string>("init").value_or(plan_.run));
    // A word's id means something only in the vocabulary that the weights were trained with.
    if (resuming_ || definition_.input == InputKind::kWords) options.known = notes.schema;

    run_together(world_, [&] { data_ = open_data(data_path_, options); });
    if (notes.schema && !resuming_) compare_with_init(*notes.schema);
    require_same(world_, "the training data", data_.train->fingerprint());
    require_same(world_, "the test data", data_.test->fingerprint());
    run_together(world_, [&] { settings_.bind_data(data_.train->fingerprint()); });
    plan_.checkpoints = {count("keep", plan_.checkpoints.keep), settings_.to_json()};
  }

  /// A score on other test data is no measure for this.
  void recall_best_score() {
    constexpr const char* kTestDataKey = "halay.test_data";
    const std::string& test_data = plan_.checkpoints.notes[kTestDataKey] =
        data_.test->fingerprint();
    const bool applies = checkpoint_ && checkpoint_->content.note(kTestDataKey) == test_data;
    has_other_test_data_ = checkpoint_ && !applies;
    plan_.best = {
        metric_, count("early-stop", 0),
        broadcast_text(world_, applies ? checkpoint_->content.note(BestScore::kMetadataKey) : "")};
  }

  void compare_with_init(const Schema& earlier) const {
    const Schema& now = data_.schema;
    const auto differs = [](bool condition, std::string_view what) {
      if (condition) log::warning(fmt::format("--init was trained with {}", what));
    };
    differs(earlier.columns != now.columns, "other columns, or in another order");
    differs(earlier.normalization != now.normalization, "another normalisation");
    differs(earlier.classes == now.classes && earlier.class_names != now.class_names,
            "other class names");
    differs(
        definition_.input == InputKind::kWords && (flags_.has("window") || flags_.has("min-count")),
        "a window and a vocabulary, which stay as they are");
  }

  void cache_splits() const {
    const std::int64_t limit_bytes =
        flags_.has("cache-mib") ? count("cache-mib", 0) << 20 : free_memory_bytes() / 2;
    data_.train->cache(world_, limit_bytes);
    if (evaluator_) data_.test->cache(world_, limit_bytes - data_.train->cached_bytes());
    // A resume decodes each image on first use, since the first launch has found them all whole.
    if (!resuming_) data_.train->fill_cache(world_, job_->threads());
    if (evaluator_ && !resuming_) data_.test->fill_cache(world_, job_->threads());
  }

  void build() {
    Communicator& world = job_->world();
    split_ = split_for(flags_, world);
    learner_.emplace(Learner::Order{definition_, settings_, flags_, data_}, *job_, world,
                     split_.get());
    plan_.schedule = learner_->schedule();
    run_together(world_, [&] {
      if (!flags_.on("no-eval")) evaluator_.emplace(data_.test, learner_->model(), world);
    });
  }

  void set_weights() {
    if (resuming_) {
      restore_checkpoint(std::exchange(checkpoint_, {}), learner_->model(), learner_->optimizer(),
                         job_->world());
    } else {
      // Only rank 0 needs to have been given the file.
      const std::string path = broadcast_text(world_, flags_.get<std::string>("init").value_or(""));
      learner_->start(std::move(init_), path.empty() ? std::nullopt : std::optional(path));
    }
  }

  void log_start() {
    const Model& model = learner_->model();
    for (const std::string& line : model.graph().summary()) log::info(line);
    log::info(fmt::format("{}: {} parameters; {} training and {} test samples of {}",
                          definition_.name, model.layout().parameter_count(), data_.train->size(),
                          data_.test->size(), shape_text(data_.train->sample_shape())));
    if (split_) log_split(model.layout());
    if (data_.held_out) log::info("the data has no test split, so a tenth of it is held out");
    if (compression_in(flags_) != Compression::kNone) log_compression();
    if (resuming_) {
      log::info(fmt::format(
          "resuming after step {}: weights, global batch and rate come from the checkpoint",
          learner_->optimizer().steps()));
    }
    log::info(fmt::format("{}; {} an epoch, until step {}", settings_.summary(),
                          counted(learner_->loader().sampler().steps_per_epoch(), "step"),
                          plan_.schedule.total_steps));
  }

  void log_split(const ParameterLayout& layout) const {
    std::vector<std::string> names;
    for (const Parameter& parameter : layout.parameters()) {
      if (parameter.is_split()) names.push_back(parameter.name);
    }
    log::info(fmt::format("{} of {} ranks, each of which holds a part of {}",
                          counted(split_->replicas().size(), "group"), split_->parts(),
                          fmt::join(names, ", ")));
  }

  void log_compression() const {
    const Algorithm algorithm = job_options(flags_).algorithm;
    if (algorithm == Algorithm::kDoubling) {
      log::info("--compression has no effect with --algorithm doubling");
    } else if (job_->local_size() == job_->size() && algorithm != Algorithm::kRing) {
      log::info("--compression has no effect: on one host, gradients travel through no wire");
    }
    if (job_->device().memory() == Memory::kDevice)
      log::info(
          "compressed gradients are staged through host memory, where they are added in float32");
  }

  void finish_complete_run(bool has_run_out) {
    const std::int64_t step = learner_->optimizer().steps();
    log::info(fmt::format("{} is already at step {}; to go on, raise {}", plan_.run.string(), step,
                          has_run_out ? "--early-stop" : "--epochs or --steps"));
    learner_->optimizer().with_common_weights([&] {
      // The last launch may have been killed between its checkpoint and its weights.
      save_weights(weights_path(plan_.run), learner_->model(), job_->world());
      if (evaluator_)
        print(
            EvalReport{step, learner_->loader().sampler().epoch_of(step), evaluator_->evaluate()});
    });
  }

  void print(const std::optional<EvalReport>& report) const {
    if (!report) return;
    print_result(world_, flags_.on("json") ? to_json(*report) : "test " + to_text(report->score));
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
  // On rank 0 only.
  bool has_other_test_data_ = false;
  std::optional<RunFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  TensorFile init_;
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
  Another optimizer, with a batch that does not depend on the rank count:
    halay train --model mnist-cnn --data DIR --out runs/sgd --global-batch 128 \
        --optimizer sgd --lr 0.05 --momentum 0.9 --lr-schedule cosine
)",
          .rivals = rival_train_flags(),
          .run = [](const std::shared_ptr<Session>& session, const Flags& flags) {
            Launch(session, flags).run();
          }};
}

}  // namespace halay::cli
