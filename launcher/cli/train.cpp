#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/run_folder.h"
#include "core/train/trainer.h"
#include "halay/halay.h"
#include "launcher/cli/command.h"
#include "launcher/cli/job_flags.h"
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
    build();
    set_weights();
    if (optimizer_->steps() < plan_.schedule.total_steps) {
      train_to_the_end();
    } else {
      finish_complete_run();
    }
    job_->close();
  }

 private:
  void train_to_the_end() {
    cache_splits();
    const std::unique_ptr<Timeline> timeline = open_timeline(flags_, world_);
    std::optional<MetricsFile> metrics;
    run_on_root(world_,
                [&] { metrics = folder_->begin(plan_.checkpoints.settings, optimizer_->steps()); });
    log_start();
    print(train(plan_, {.model = *model_,
                        .optimizer = *optimizer_,
                        .loader = *loader_,
                        .group = job_->world(),
                        .evaluator = evaluator_ ? &*evaluator_ : nullptr,
                        .metrics = metrics ? &*metrics : nullptr,
                        .timeline = timeline.get(),
                        .sample = [&](std::int64_t step) {
                          print_text_samples(world_, *model_, data_, step, flags_.on("json"));
                        }}));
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
        init_ = read_safetensors(flags_.required_text("init"));
    });
    resuming_ = !broadcast_text(world_, checkpoint_ ? "yes" : "").empty();
  }

  void settle_settings() {
    const std::string saved = broadcast_text(world_, checkpoint_ ? checkpoint_->settings : "");
    run_together(world_, [&] {
      settings_ = resuming_ ? RunSettings::resume(saved, flags_, definition_)
                            : RunSettings::resolve(flags_, definition_, world_.size());
      augmentation_ = settings_.augmentation();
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
                                   "compression", "sample-every"}) {
      require_same(world_, "--" + name,
                   flags_.has(name) ? to_text(flags_.values.at(name)) : "no such flag");
    }
    plan_.checkpoint_every = count("checkpoint-every", 0);
    plan_.log_every = count("log-every", 0);
    plan_.sample_every = count("sample-every", 0);
  }

  void open_splits() {
    DataOptions options = data_options(definition_, settings_.values());
    options.test_data = flags_.get<std::string>("test-data");
    options.normalize = augmentation_.normalize;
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
    std::optional<std::int64_t> limit_bytes;
    if (flags_.has("cache-mib")) limit_bytes = count("cache-mib", 0) << 20;
    data_.train->cache(world_, limit_bytes);
    if (evaluator_) data_.test->cache(world_, limit_bytes);
  }

  void build() {
    run_together(world_, [&] {
      Device& device = job_->device();
      model_.emplace(definition_.build(data_.schema.sample, data_.schema.classes), device,
                     settings_.model_options());
      if (model_->layout().trained_elements() < model_->layout().elements())
        settings_.require_same_passes();
      model_->metadata = describe_weights(definition_, data_.schema);

      const LoaderOptions loading{{augmentation_.crop, augmentation_.flip}, job_->threads()};
      const Sampler& sampler =
          loader_.emplace(data_.train, settings_.sampler_options(), world_, device, loading)
              .sampler();
      model_->prepare_training(sampler.share_size(1));
      model_->prepare_training(sampler.share_size(sampler.steps_per_epoch()));
      if (!flags_.on("no-eval")) evaluator_.emplace(data_.test, *model_, job_->world());
      plan_.schedule = settings_.schedule(last_step(sampler.steps_per_epoch()));
    });
    DistributedOptions options = settings_.distributed_options();
    options.compression = compression_in(flags_);
    optimizer_.emplace(settings_.optimizer(), *model_, job_->world(), options);
  }

  std::int64_t last_step(std::int64_t steps_per_epoch) const {
    const std::int64_t steps = count("steps", INT64_MAX);
    if (flags_.has("steps") && !flags_.has("epochs")) return steps;
    return std::min(steps, count("epochs", definition_.recipe.epochs) * steps_per_epoch);
  }

  void set_weights() {
    if (resuming_) {
      restore_checkpoint(std::exchange(checkpoint_, {}), *model_, *optimizer_, job_->world());
      return;
    }
    run_on_root(world_, [&] {
      if (!flags_.has("init")) return;
      replace_misfit_head(*model_, init_);
      import_weights(*model_, std::move(init_), flags_.required_text("init"));
    });
    broadcast_parameters(*model_, job_->world());
  }

  void log_start() const {
    for (const std::string& line : model_->graph().summary()) log::info(line);
    log::info(fmt::format("{}: {} parameters; {} training and {} test samples of {}",
                          definition_.name, model_->layout().parameter_count(), data_.train->size(),
                          data_.test->size(), shape_text(data_.train->sample_shape())));
    if (data_.held_out) log::info("the data has no test split, so a tenth of it is held out");
    if (compression_in(flags_) != Compression::kNone) log_compression();
    if (resuming_) {
      log::info(fmt::format(
          "resuming after step {}: weights, global batch and rate come from the checkpoint",
          optimizer_->steps()));
    }
    log::info(fmt::format("{}; {} an epoch, until step {}", settings_.summary(),
                          counted(loader_->sampler().steps_per_epoch(), "step"),
                          plan_.schedule.total_steps));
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

  void finish_complete_run() {
    const std::int64_t step = optimizer_->steps();
    log::info(fmt::format("{} is already at step {}; to go on, raise --epochs or --steps",
                          plan_.run.string(), step));
    // The last launch may have been killed between its checkpoint and its weights.
    run_on_root(world_, [&] { save_weights(weights_path(plan_.run), *model_); });
    if (evaluator_)
      print(EvalReport{step, loader_->sampler().epoch_of(step), evaluator_->evaluate()});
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
  models::AugmentationChoice augmentation_;
  bool resuming_ = false;
  // On rank 0 only.
  std::optional<RunFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  TensorFile init_;
  // Each of these uses the ones above it.
  std::optional<Context> job_;
  std::optional<Model> model_;
  std::optional<DistributedOptimizer> optimizer_;
  std::optional<Loader> loader_;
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
          .rivals = {{"batch", "global-batch"}, {"epochs", "steps"}, {"augment", "no-augment"}},
          .run = [](const std::shared_ptr<Session>& session, const Flags& flags) {
            Launch(session, flags).run();
          }};
}

}  // namespace halay::cli
