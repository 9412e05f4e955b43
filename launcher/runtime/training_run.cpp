#include "launcher/runtime/training_run.h"

#include <spdlog/fmt/ranges.h>

#include "core/base/log.h"
#include "core/base/stopped.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "core/comm/device_communicator.h"
#include "core/data/training_data.h"
#include "core/graph/model_impl.h"
#include "core/train/run_folder.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"
#include "halay/train/trainer.h"
#include "launcher/runtime/device_choice.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/text_samples.h"
#include "launcher/runtime/timeline_callback.h"
#include "launcher/runtime/training_parts.h"
#include "launcher/settings/model_choice.h"
#include "models/saved_definition.h"

namespace halay {
namespace {

/// Returns a text such as "900 training and 100 validation samples of 28x28x1".
std::string describe_splits(const DataSplits& data) {
  std::string text = fmt::format("{} training", data.train->size());
  if (data.validation)
    text += fmt::format("{} {} validation", data.test ? "," : " and", data.validation->size());
  if (data.test) text += fmt::format(" and {} test", data.test->size());
  return fmt::format("{} samples of {}", text, shape_text(data.train->sample_shape()));
}

std::string describe_parameters(const ParameterLayout& layout) {
  std::int64_t frozen = 0;
  for (const Parameter& parameter : layout.parameters())
    frozen += parameter.spec.frozen && !parameter.spec.statistic
                  ? element_count(parameter.spec.shape)
                  : 0;
  return fmt::format("{} parameters{}", layout.parameter_count(),
                     frozen > 0 ? fmt::format(", of which {} are frozen", frozen) : "");
}

/// A transformer has hundreds of layers, of which the first block and the head show all kinds.
void log_layers(const Graph& graph) {
  constexpr std::int64_t kFirst = 22;
  constexpr std::int64_t kLast = 4;
  std::vector<std::string> lines = graph.summary();
  if (const std::int64_t hidden = std::ssize(lines) - kFirst - kLast;
      graph.is_transformer() && hidden > 1) {
    lines.erase(lines.begin() + kFirst + 1, lines.end() - kLast);
    lines[kFirst] = fmt::format("  ... {} more layers", hidden);
  }
  for (const std::string& line : lines) log::info(line);
}

void log_split(const Split& split, const ParameterLayout& layout) {
  std::vector<std::string> names;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.is_split()) names.push_back(parameter.name);
  }
  log::info(fmt::format("{} of {} ranks, each of which holds a part of {}",
                        counted(split.replicas().size(), "group"), split.parts(),
                        fmt::join(names, ", ")));
}

/// Says where --compression does not work as one may expect.
void log_compression(Compression compression, Algorithm algorithm, const Context& job) {
  if (uses_nccl(job.world())) {
    if (compression == Compression::kBfloat16)
      return log::info("gradients travel as bfloat16, and the GPUs add them in float32");
    log::warning(
        "--compression fp16 leaves NCCL for host memory and halay's ring, which is slower; "
        "--compression bf16 stays on the GPUs");
  }
  if (algorithm == Algorithm::kDoubling) {
    log::info("--compression has no effect with --algorithm doubling");
  } else if (job.local_size() == job.size() && algorithm != Algorithm::kRing) {
    log::info("--compression has no effect: on one host, gradients travel through no wire");
  }
}

/// Turns the flags of `train` into a model, an optimizer and data for a Trainer. Each stage ends
/// with all ranks agreeing that it went well, and nothing is written before all input is checked.
class TrainingRun final : private Callback {
 public:
  TrainingRun(const std::shared_ptr<Session>& session, const Flags& flags,
              const readers::HeldData* held)
      : flags_(flags), held_(held), world_(session->world()) {
    const Path checkpoints =
        Path(flags.get<std::string>("out").value_or("")) / run_files::kCheckpoints;
    std::error_code ignored;
    const bool may_resume =
        !broadcast_text(world_, std::filesystem::exists(checkpoints, ignored) ? "yes" : "").empty();
    run_together(world_, [&] {
      // A checkpoint has the config of a Hugging Face folder, which may be gone by now.
      const std::string model = flags.required_text("model");
      if (!may_resume || names_a_model(model)) definition_ = find_model(model);
      if (held == nullptr) data_path_ = flags.required_text("data");
      out_ = flags.required_text("out");
      if (std::filesystem::equivalent(out_, definition_.folder, ignored))
        reject_file(out_, "is also --model, and would be overwritten; choose another --out");
    });
    job_.emplace(session, job_options(flags));
  }

  std::optional<EvalReport> run() {
    open_folder();
    resolve_settings();
    open_splits();
    split_ = split_for(flags_, job_->world());
    TrainingParts& parts =
        parts_.emplace(TrainingParts::Inputs{definition_, settings_, data_, can_mirror_}, *job_,
                       job_->world(), split_.get());
    parts.load_initial_weights(std::move(init_));

    TimelineCallback timeline(flags_, world_);
    TextSamples samples(parts.model(), parts.optimizer(), data_, world_,
                        settings_.get<std::int64_t>("sample-every"), flags_.on("json"));
    trainer_->add(samples);
    trainer_->add(timeline);
    trainer_->add(*this);
    const TrainResult result =
        trainer_->fit(parts.model(), parts.optimizer(), parts.loader(), data_, parts.options());
    if (result.status == TrainResult::Status::kInterrupted) throw Stopped();

    if (split_) split_->close();
    job_->device().drain(Queue::kCompute);
    job_->world().close();
    return result.evaluation;
  }

 private:
  const Metadata& checkpoint() const { return trainer_->checkpoint_metadata(); }
  bool resumes() const { return !checkpoint().empty(); }

  void require_same_model() {
    run_together(world_, [&] {
      if (!definition_.build) definition_ = find_model(flags_.required_text("model"));
    });
    require_same(world_, "--model", definition_.name);
    require_same(world_, "the checksum of --model", definition_.fingerprint);
  }

  void open_folder() {
    const bool is_gone = !broadcast_text(world_, definition_.build ? "" : "yes").empty();
    if (!is_gone) require_same_model();
    trainer_.emplace(job_->world(), out_);
    if (is_gone) {
      run_together(world_, [&] {
        definition_ = models::has_saved_config(checkpoint())
                          ? models::saved_definition("", checkpoint(), out_)
                          : find_model(flags_.required_text("model"));
      });
      require_same_model();
      log::info("--model is gone, so its config is taken from the checkpoint");
    }
    if (resumes()) {
      run_on_root(world_, [&] {
        require_run_of(out_, entry_of(checkpoint(), kModelKey), definition_.name);
      });
      return;
    }
    // Only rank 0 needs to have been given the file.
    const std::string init =
        broadcast_text(world_, flags_.get<std::string>("init").value_or(definition_.folder));
    if (!init.empty()) init_ = SavedWeights::open(init, world_);
  }

  void resolve_settings() {
    run_together(world_, [&] {
      settings_ = resumes()
                      ? RunSettings::resume(entry_of(checkpoint(), kSettingsKey), flags_,
                                            definition_, world_.size())
                      : RunSettings::resolve(flags_, definition_, world_.size(), init_.schema);
      definition_ = settings_.applied_to(definition_);
      reading_ = settings_.reading(definition_);
      refuse_impossible_pairs();
    });
    settings_.require_same_on_all_ranks(world_);
    run_on_root(world_, [&] { check_starting_weights(); });
    // A tokenizer's other files come with it, from wherever the run has taken it.
    if (resumes()) {
      definition_.companions = models::saved_companions(checkpoint());
    } else if (definition_.companions.empty() && definition_.input == InputKind::kTokens) {
      definition_.companions = models::saved_companions(init_.file.metadata);
    }
  }

  /// Records the weights that a new run starts from, or checks that a resume names the same ones.
  void check_starting_weights() {
    const std::string flag = flags_.has("init") ? "init" : "model";
    if (flag == "model" && definition_.folder.empty()) return;
    const Path path = flags_.required_text(flag);
    const auto checksum = [&] { return checksum_of_weights(path); };
    resumes() ? settings_.require_same_init(flag, path, checksum)
              : settings_.bind_init(flag, path, checksum());
  }

  void refuse_impossible_pairs() const {
    if (held_ != nullptr && definition_.reads_text()) {
      throw InputError(fmt::format("{} reads text, and not arrays; give `halay train` a file",
                                   definition_.name));
    }
    if (settings_.get<std::int64_t>("early-stop") > 0 && settings_.get<bool>("no-eval")) {
      throw InputError(
          "--early-stop goes by the evaluations, which --no-eval leaves out; drop one, or give "
          "--early-stop 0");
    }
    if (flags_.get<std::int64_t>("eval-every") > 0 && flags_.on("no-eval"))
      throw InputError("--eval-every asks for evaluations, which --no-eval leaves out; drop one");
    if (settings_.get<std::int64_t>("sample-every") > 0 && !definition_.reads_text()) {
      throw InputError(
          fmt::format("--sample-every prints text, but {} is no model of words", definition_.name));
    }
  }

  void open_splits() {
    read_as_for(init_, init_.outputs_for(definition_, world_), reading_);
    run_together(world_, [&] {
      if (!resumes()) return;
      reading_.known = schema_in(checkpoint(), out_);
      if (!flags_.has("tokenizer") || !reading_.known) return;
      const TokenFormat own = reading_.known->tokens.value_or(TokenFormat());
      if (own.tokenizer != reading_.tokens.tokenizer) {
        throw InputError(
            "--tokenizer would change this run, which began with another or with none; drop the "
            "flag to resume, or choose another --out");
      }
    });
    const Workers workers{&world_, job_->threads()};
    const TrainingData opened = held_ != nullptr ? TrainingData(*held_, reading_, workers)
                                                 : TrainingData(data_path_, reading_, workers);
    data_ = opened.splits();
    can_mirror_ = opened.can_mirror();
    const std::string fingerprint = data_.train->fingerprint();
    require_same(world_, "the training data", fingerprint);
    run_together(world_, [&] { settings_.bind_data(fingerprint); });

    if (flags_.get<std::int64_t>("eval-every") > 0 && !data_.validation && !data_.test)
      throw_on_every_rank(InputError("--eval-every needs samples to score, but none is held out"));
    // A run of format 1 chooses its best weights by the test split.
    const bool can_choose = data_.validation || (settings_.format() == 1 && data_.test);
    if (can_choose || settings_.get<std::int64_t>("early-stop") == 0) return;
    throw_on_every_rank(InputError(
        fmt::format("--early-stop needs a validation split, but {}; give --validation-data{}",
                    resumes() ? "this run has trained on all its data" : "no sample is held out",
                    resumes() ? ", or start a new run" : "")));
  }

  /// Caches the data, which a run that is already complete has no need to do.
  void on_setup() override {
    const std::int64_t limit_bytes =
        cache_limit_bytes(flags_, data_.schema, parts_->spare_memory_bytes());
    DatasetPointer evaluated = data_.validation ? data_.validation : data_.test;
    if (settings_.get<bool>("no-eval")) evaluated = nullptr;
    // A resized crop is cut from the whole file, so a cache would serve only held-out samples.
    const bool crops = settings_.augmentation().resized_crop && !(evaluated && data_.held_out);
    data_.train->cache(world_, crops ? 0 : limit_bytes);
    if (evaluated) evaluated->cache(world_, limit_bytes - data_.train->cached_bytes());
    // A resume decodes each image on first use, since the first launch has found them all whole.
    if (!resumes()) data_.train->fill_cache(world_, job_->threads());
    if (!resumes() && evaluated) evaluated->fill_cache(world_, job_->threads());
    // The Trainer puts back the handlers that it finds, and those of start-up would end the
    // process.
    catch_stop_signals();
  }

  void on_start(const StartReport& report, TrainerRequests& /*requests*/) override {
    const Model& model = parts_->model();
    log_layers(model.graph());
    log::info(fmt::format("{}: {}; {}", definition_.name, describe_parameters(layout_of(model)),
                          describe_splits(data_)));
    for (const std::string& line : data_.schema.summary()) log::info(line);
    if (model.options().bf16) log_bfloat16(model.device());
    if (const std::string& line = parts_->sharding_summary(); !line.empty()) log::info(line);
    if (split_) log_split(*split_, layout_of(model));
    if (data_.held_out) log::info("the validation samples are held out of the training data");
    if (!data_.validation && !data_.test)
      log::info("no sample is held out, so nothing is evaluated");
    if (reading_.initial && definition_.input == InputKind::kWords && flags_.has("min-count"))
      log::warning("--min-count has no effect: the vocabulary is that of --init");
    if (const Compression wire = settings_.distributed_options().compression;
        wire != Compression::kNone)
      log_compression(wire, job_options(flags_).algorithm, *job_);
    if (resumes()) {
      log::info(fmt::format(
          "resuming after step {}: weights, global batch and rate come from the checkpoint",
          report.step));
    }
    log::info(fmt::format("{}; {} an epoch, until step {}", parts_->settings().summary(),
                          counted(report.steps_per_epoch, "step"), report.last_step));
  }

  const Flags& flags_;
  const readers::HeldData* held_;
  Communicator& world_;
  models::Definition definition_;
  Path data_path_;
  Path out_;
  DataSplits data_;
  RunSettings settings_;
  DataOptions reading_;
  bool can_mirror_ = false;
  SavedWeights init_;

  // Keep this order: each member refers to earlier ones, so it must be destroyed before them.
  std::optional<Context> job_;
  std::optional<Trainer> trainer_;
  std::unique_ptr<Split> split_;
  std::optional<TrainingParts> parts_;
};

}  // namespace

std::optional<EvalReport> run_training(const std::shared_ptr<Session>& session, const Flags& flags,
                                       const readers::HeldData* held) {
  return TrainingRun(session, flags, held).run();
}

}  // namespace halay
