#include "launcher/search/model_trials.h"

#include <spdlog/fmt/ranges.h>

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/tokens/token_layout.h"
#include "core/graph/parameters.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "core/train/best_score.h"
#include "core/train/metrics.h"
#include "halay/comm/agreement.h"
#include "halay/context.h"
#include "halay/models/model_file.h"
#include "launcher/runtime/device_choice.h"
#include "launcher/runtime/job_options.h"
#include "launcher/search/search_flags.h"
#include "launcher/search/space_file.h"
#include "launcher/search/trial_trainer.h"
#include "launcher/search/winner.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

using nlohmann::json;

/// Returns the text that identifies a model file in a key.
std::string file_key_of(const models::Definition& model) {
  const models::Recipe& recipe = model.recipe;
  return recipe.steps > 0 ? fmt::format("{} {} steps", model.fingerprint, recipe.steps)
                          : fmt::format("{} {}", model.fingerprint, recipe.epochs);
}

/// Returns the flags of `train` for a candidate, which are `base` with the candidate's values.
Flags flags_of(const Space& space, const Candidate& candidate, Flags base) {
  std::vector<std::string> values = split_list(base.get<std::string>("set").value_or(""));
  Flags own;
  for (std::size_t index = 0; index < candidate.size(); ++index) {
    const Dimension& dimension = space.dimensions()[index];
    const std::optional<FlagValue>& value = candidate[index];
    if (value && dimension.flag)
      own.values[dimension.flag->name] = dimension.flag->parse(to_text(*value));
    if (value && !dimension.flag) values.push_back(dimension.key + '=' + to_text(*value));
  }
  if (!values.empty()) own.values["set"] = fmt::to_string(fmt::join(values, ","));
  if (own.has("no-augment") && !own.on("no-augment") && base.has("augment"))
    own.values.emplace("augment", base.values.at("augment"));
  own.add_defaults(std::move(base), alternative_settings());
  return own;
}

class ModelTrials final : public Trials {
 public:
  ModelTrials(const std::shared_ptr<Session>& session, const Flags& flags)
      : session_(session), flags_(flags), world_(session->world()) {
    read_stored_input();
    run_together(world_, [&] { read_input(); });
    require_same(
        world_, "the flags of the trials",
        json_text(json{flags.on("refit"), flags.has("init"),
                       flags.enumerator("compression", Compression::kBfloat16), flags.has("folds"),
                       flags.has("test-data"), flags.has("validation-data"),
                       flags.get<double>("validation").value_or(-1)}));
  }

  const Space& space() const override { return space_.value(); }

  json key_of(const Candidate& candidate) const override {
    const Flags flags = flags_of(space(), candidate, base_);
    const models::Definition& model = models_.at(flags.required_text("model"));
    json key = json_of(trial_flags(flags));
    key["model"] = model.name;
    if (!model.source.empty()) key["model-file"] = file_key_of(model);
    if (const Path& folder = model.folder; !folder.empty()) {
      key["model"] = std::filesystem::weakly_canonical(std::filesystem::absolute(folder)).string();
      key["model-folder"] =
          model.fingerprint +
          (folder_checksums_.contains(folder) ? folder_checksums_.at(folder) : "");
    }
    return key;
  }

  void check(const Candidate& candidate) const override { trial_of(candidate); }

  json prepare(const std::vector<Candidate>& examples, Rules& rules) override {
    job_.emplace(session_, job_options(flags_));
    if (flags_.get<std::string>("precision") == "bf16") log_bfloat16(job_->device());
    group_ = job_->world().split(world_.rank() / ranks_per_trial_, 0);
    SavedWeights init{init_.path, std::exchange(init_.file, {}), init_.schema,
                      init_.has_usual_schema};
    if (group_->rank() > 0) init.file = {};
    trainer_.emplace(*job_, *group_, flags_.has("folds") ? rules.folds : 0, std::move(init));

    const Trial first = trial_that_splits(examples[0]);
    const TrainingData& opened = trainer_->data_for(first, world_);
    schema_ = opened.splits().schema;
    training_samples_ = opened.splits().train->size();
    json identity;
    run_together(world_, [&] {
      trainer_->fold_of(opened, 0);
      using enum LossTraits::Outputs;
      const LossTraits traits{.has_accuracy = schema_.classes > 0 && !schema_.binary,
                              .has_perplexity = first.definition.input == InputKind::kWords ||
                                                schema_.tokens.has_value(),
                              .outputs = schema_.binary         ? kBinaryLogits
                                         : schema_.classes == 0 ? kNumbers
                                                                : kOther};
      const Metric metric = choose_metric(first.settings.metric(), traits, first.definition.name);
      rules.metric = name_of(metric);
      rules.maximizes = is_better(1, 0, metric);
      rules.breaks_ties = format_ > 1;
      rules_ = rules;
      require_comparable_words(keys_of(examples));
      if (world_.rank() == 0) identity = identity_of(opened, first);
    });
    return identity;
  }

  Report run(const Order& order, const std::function<void(Report)>& /*report_rung*/) override {
    try {
      std::optional<Trial> trial;
      run_together(*group_, [&] {
        trial = trial_of(candidate_of(space(), order.settings), order.task.run);
      });
      return trainer_->train(trial.value(), order, rules_);
    } catch (const Error& error) {
      if (!error.on_every_rank()) throw;
      const TaskResult result{.error = error.what()};
      // An error that names the folder is about the disk, and says nothing of the settings.
      const bool is_of_disk = result.error.find(order.folder.string()) != std::string::npos;
      return {is_of_disk ? Report::Kind::kError : Report::Kind::kResult, order.task.divisor,
              result};
    }
  }

  void close() override {
    group_->close();
    job_->world().close();
  }

  void join_study(const Journal& journal, const std::vector<Candidate>& examples) override {
    std::vector<json> compared = journal.recorded();
    for (json& key : keys_of(examples)) compared.push_back(std::move(key));
    require_comparable_words(compared);
    require_comparable_windows(compared);
    for (const auto& [name, model] : models_) {
      if (model.source.empty()) continue;
      const Path copy = model_copy({{"model", model.name}, {"model-file", file_key_of(model)}});
      make_folder(copy.parent_path());
      if (!std::filesystem::exists(copy)) replace_file(copy, model.source);
    }
    for (const std::string& line : schema_.summary()) log::info(line);
  }

  bool can_train(const json& key) const override {
    return !key.contains("model-file") || std::filesystem::exists(model_copy(key));
  }

  /// Estimates the cost as the samples times the parameters.
  double cost_of(const Candidate& candidate) const override {
    const Trial trial = trial_of(candidate);
    const std::int64_t batch =
        std::min(trial.settings.sampler_options().global_batch, training_samples_);
    const std::int64_t steps =
        trial.settings.last_step(trial.definition.recipe, divide_up(training_samples_, batch));
    try {
      const Graph graph = build_for(
          models::with_values(trial.definition, trial.settings.get<std::string>("set")), schema_);
      return static_cast<double>(ParameterLayout(graph).elements()) * static_cast<double>(batch) *
             static_cast<double>(steps);
    } catch (const InputError&) {
      return 0;  // This trial will fail as soon as it runs.
    }
  }

  json write_winner(const Winner& winner) const override {
    const Flags flags = winner_flags(winner);
    write_best_files(out_, winner.record, winner.folder, flags, base_);
    log::info(fmt::format("the best is {}; `halay train --config {} --out DIR` trains it",
                          winner.name, (out_ / "best.toml").string()));
    // The refit goes by the study's metric too, if an earlier launch has chosen one.
    json own = json_of(flags);
    if (base_.has("metric")) own["metric"] = rules_.metric;
    return own;
  }

 private:
  /// Reads the files that only rank 0 needs to see, and shares their content.
  void read_stored_input() {
    Journal::Start start;
    std::string path;
    std::string bytes;
    run_on_root(world_, [&] {
      start = Journal::start_of(flags_.required_text("out"));
      if (!flags_.has("init")) return;
      const SavedWeights init = SavedWeights::read(flags_.required_text("init"));
      path = init.path;
      bytes = to_safetensors(init.file);
      init_.has_usual_schema = init.has_usual_schema;
    });
    format_ = std::stoll(broadcast_text(world_, std::to_string(start.format)));
    earlier_metric_ = broadcast_text(world_, start.metric.value_or(""));
    const std::string dropped = broadcast_text(world_, start.drop_columns.value_or(""));
    if (!broadcast_text(world_, start.drop_columns ? "yes" : "").empty())
      first_drop_columns_ = dropped;
    init_.path = broadcast_text(world_, path);
    if (init_.path.empty()) return;
    init_.has_usual_schema = !broadcast_text(world_, init_.has_usual_schema ? "yes" : "").empty();
    bytes = broadcast_text(world_, std::move(bytes));
    init_checksum_ = checksum_of_text(bytes);
    init_.file = from_safetensors(std::move(bytes));
    run_together(world_, [&] { init_.schema = schema_in(init_.file.metadata, init_.path); });
  }

  void read_input() {
    base_ = training_part(flags_);
    if (metric_named(earlier_metric_)) base_.values.emplace("metric", earlier_metric_);
    flags_.required_text("data");
    out_ = flags_.required_text("out");
    ranks_per_trial_ = ranks_per_trial(flags_, world_.size());
    space_ = read_model_space(flags_.required_text("space"), base_, format_ > 1);
    std::vector<FlagValue> names;
    for (const Dimension& dimension : space().dimensions()) {
      if (dimension.key == "model") names = dimension.choices;
    }
    if (names.empty()) names.emplace_back(base_.required_text("model"));
    // Files are read now, since one may be edited during a long search.
    for (const FlagValue& name : names) {
      const models::Definition& model = models_[to_text(name)] = find_model(to_text(name));
      if (!model.folder.empty() && !flags_.has("init"))
        folder_checksums_[model.folder] = checksum_of_weights(model.folder);
      models::with_values(model, base_.get<std::string>("set").value_or(""));
    }
    require_same_tokenizers();
  }

  /// A loss for each token says nothing about a model that cuts the text into other tokens.
  void require_same_tokenizers() const {
    const auto& [first_name, first] = *models_.begin();
    for (const auto& [name, model] : models_) {
      if (flags_.has("tokenizer") || model.tokens.tokenizer == first.tokens.tokenizer) continue;
      throw InputError(fmt::format(
          "{} and {} have other tokenizers, so their losses cannot be compared", first_name, name));
    }
  }

  RunSettings settings_for(const Flags& flags, const models::Definition& model) const {
    return RunSettings::resolve(flags, model, ranks_per_trial_, init_.schema, format_);
  }

  Trial trial_of(const Candidate& candidate, std::int64_t run = 0) const {
    Flags flags = flags_of(space(), candidate, base_);
    if (run >= rules_.folds) flags.values["seed"] = rules_.seed_of(run);
    const models::Definition& model = models_.at(flags.required_text("model"));
    RunSettings settings = settings_for(flags, model);
    return {std::move(flags), model, std::move(settings)};
  }

  std::vector<json> keys_of(const std::vector<Candidate>& candidates) const {
    std::vector<json> keys;
    keys.reserve(candidates.size());
    for (const Candidate& candidate : candidates) keys.push_back(key_of(candidate));
    return keys;
  }

  /// Returns the trial that decides the splits. It is this launch's first trial, but with the
  /// --drop-columns of the folder's very first trial, so that the folds stay the same.
  Trial trial_that_splits(const Candidate& first) const {
    Trial trial = trial_of(first);
    if (!first_drop_columns_) return trial;
    trial.flags.values["drop-columns"] = *first_drop_columns_;
    trial.settings = settings_for(trial.flags, trial.definition);
    return trial;
  }

  json identity_of(const TrainingData& data, const Trial& first) const {
    json identity{{"--folds", rules_.folds},
                  {"--ranks-per-trial", ranks_per_trial_},
                  {"--data", data.identity()}};
    if (!init_.path.empty()) identity["the checksum of --init"] = init_checksum_;
    if (format_ == 1) return identity;
    const Schema& schema = data.splits().schema;
    if (schema.tokens) identity["the tokenizer"] = checksum_of_text(schema.tokens->tokenizer);
    identity["--drop-columns"] = first.flags.get<std::string>("drop-columns").value_or("");
    identity["--target"] = schema.classes == 0 ? "number" : "classes";
    identity["the share that is held out"] = schema.hold_out.share;
    identity["the validation split"] =
        trainer_->takes_validation_split(data) ? data.validation_identity() : "a fold";
    return identity;
  }

  /// A model with a small vocabulary is often right just by predicting the unknown word. Only the
  /// loss is corrected for that.
  void require_comparable_words(const std::vector<json>& keys) const {
    const auto differs = [&](const json& key) {
      return key.value("min-count", json(2)) != keys[0].value("min-count", json(2));
    };
    if (rules_.metric == name_of(Metric::kAccuracy) &&
        std::any_of(keys.begin(), keys.end(), differs))
      throw InputError(
          "--metric accuracy cannot compare trials that differ in min-count; use loss");
  }

  /// A shorter window cuts the ends of JSON lines, so its trials would be scored on other targets.
  void require_comparable_windows(const std::vector<json>& keys) const {
    const auto differs = [&](const json& key) {
      return key.value("window", json()) != keys[0].value("window", json());
    };
    if (models_.begin()->second.input != InputKind::kTokens ||
        std::none_of(keys.begin(), keys.end(), differs))
      return;
    const auto train = tokens::find_layout(flags_.required_text("data")).train;
    if (train && train->form == tokens::Form::kJsonLines)
      throw InputError(
          "trials on JSON lines cannot differ in window, since each would be scored on other "
          "targets");
  }

  /// A model without a `name` key is named after its file, so its copy is named after the model.
  /// Other models' names are cut and cleaned, since they need not be valid file names.
  Path model_copy(const json& key) const {
    std::string name = key.value("model", "").substr(0, 240);
    std::replace(name.begin(), name.end(), '/', '-');
    return out_ / "models" / checksum_of_text(key.value("model-file", "")) / (name + ".toml");
  }

  /// Returns a trial's flags with its batch and rate spelled out, so that any rank count trains it
  /// alike.
  Flags winner_flags(const Winner& winner) const {
    const json& key = winner.entry.key;
    Flags flags = winner.candidate ? trial_flags(trial_of(*winner.candidate).flags)
                                   : flags_from_json(key, train_flags());
    if (!winner.candidate && key.contains("model-file"))
      flags.values["model"] = model_copy(key).string();
    const RunSettings settings =
        winner.candidate ? trial_of(*winner.candidate).settings
                         : settings_for(flags, find_model(flags.required_text("model")));
    flags.values.erase("batch");
    std::vector<std::string> pinned{"global-batch", "lr"};
    // A new run has other defaults than the trials of format 1 had.
    if (format_ == 1) {
      pinned.insert(pinned.end(),
                    {"prepare", "sync-batch-norm", "normalize", "warmup-steps", "weight-decay"});
      if (!flags.on("no-augment")) pinned.emplace_back("augment");
    }
    for (const std::string& name : pinned) flags.values[name] = settings.value_of(name);
    return flags;
  }

  std::shared_ptr<Session> session_;
  const Flags& flags_;
  Communicator& world_;
  Flags base_;
  Path out_;
  int ranks_per_trial_ = 1;
  std::optional<Space> space_;
  std::map<std::string, models::Definition> models_;
  std::map<Path, std::string> folder_checksums_;
  Rules rules_;
  std::int64_t format_ = kDataFormat;
  std::string earlier_metric_;
  std::optional<std::string> first_drop_columns_;
  SavedWeights init_;
  std::string init_checksum_;
  Schema schema_;
  std::int64_t training_samples_ = 0;
  // Keep this order: each member refers to earlier ones, so it must be destroyed before them.
  std::optional<Context> job_;
  std::unique_ptr<Communicator> group_;
  std::optional<TrialTrainer> trainer_;
};

}  // namespace

std::unique_ptr<Trials> make_model_trials(const std::shared_ptr<Session>& session,
                                          const Flags& flags) {
  return std::make_unique<ModelTrials>(session, flags);
}

}  // namespace halay::search
