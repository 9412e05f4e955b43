#include "launcher/search/search.h"

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/tokens/token_layout.h"
#include "core/graph/parameters.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "core/train/best_score.h"
#include "halay/comm/agreement.h"
#include "halay/context.h"
#include "halay/models/model_file.h"
#include "halay/train/stop_signals.h"
#include "launcher/runtime/device_choice.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/print.h"
#include "launcher/search/dispatch.h"
#include "launcher/search/leaderboard.h"
#include "launcher/search/search_flags.h"
#include "launcher/search/winner.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

using nlohmann::json;

constexpr Seconds kTableInterval{5};

std::string checksum_of(const std::string& text) {
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

/// One launch of `search`. As in `train`, nothing is written before all input has been checked.
class Search {
 public:
  Search(const std::shared_ptr<Session>& session, const Flags& flags)
      : flags_(flags), world_(session->world()) {
    read_stored_input();
    run_together(world_, [&] { read_input(); });
    require_same(world_, "--space, or the flags of the trials",
                 checksum_of(json_text(all_input())));
    job_.emplace(session, job_options(flags));
    if (flags.get<std::string>("precision") == "bf16") log_bfloat16(job_->device());
  }

  /// Returns the flags that train the winner.
  Flags run() {
    group_ = job_->world().split(world_.rank() / ranks_per_trial_, 0);
    prepare();
    catch_stop_signals();
    dispatch({.world = world_,
              .ranks_per_trial = ranks_per_trial_,
              .runner = *runner_,
              .trial = [&](std::int64_t index) { return trial_at(index); },
              .scheduler = scheduler_ ? &*scheduler_ : nullptr,
              .on_result = std::bind_front(&Search::note_result, this)});
    std::string winner;
    run_on_root(world_, [&] { winner = conclude(); });
    winner = broadcast_text(world_, winner);
    group_->close();
    job_->world().close();
    Flags flags = flags_from_json(json::parse(winner), train_flags());
    flags.add_defaults(without_trial_flags(base_));
    flags.values["out"] = (out_ / "refit").string();
    return flags;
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
    init_checksum_ = checksum_of(bytes);
    init_.file = from_safetensors(std::move(bytes));
    run_together(world_, [&] { init_.schema = schema_in(init_.file.metadata, init_.path); });
  }

  void read_input() {
    base_ = training_part(flags_);
    if (metric_named(earlier_metric_)) base_.values.emplace("metric", earlier_metric_);
    flags_.required_text("data");
    out_ = flags_.required_text("out");
    ranks_per_trial_ = static_cast<int>(flags_.get<std::int64_t>("ranks-per-trial").value_or(1));
    if (world_.size() % ranks_per_trial_ != 0) {
      throw InputError(fmt::format("--ranks-per-trial {0} needs a multiple of {0} ranks, not {1}",
                                   ranks_per_trial_, world_.size()));
    }
    space_.emplace(flags_.required_text("space"), base_);
    candidates_ = choose_candidates(*space_, flags_);
    // Files are read now, since one may be edited during a long search.
    for (const Candidate& candidate : candidates_) {
      const std::string name = space_->flags_of(candidate, base_).required_text("model");
      if (models_.contains(name)) continue;
      models_[name] = find_model(name);
      if (const Path& folder = models_[name].folder; !folder.empty() && !flags_.has("init"))
        folder_checksums_[folder] = checksum_of_weights(folder);
      models::with_values(models_[name], base_.get<std::string>("set").value_or(""));
    }
    require_same_tokenizers();
    trial_at(0);
    rules_ = choose_rules(flags_, std::ssize(candidates_));
    rules_.breaks_ties = format_ > 1;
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

  Trial trial_at(std::int64_t index) const {
    Flags flags = space_->flags_of(candidates_[index], base_);
    const models::Definition& model = models_.at(flags.required_text("model"));
    RunSettings settings = settings_for(flags, model);
    return {std::move(flags), model, std::move(settings)};
  }

  /// Returns all that decides a trial's result, except what all trials share.
  json key_of(std::int64_t index) const {
    const Trial trial = trial_at(index);
    json key = json_of(trial_flags(trial.flags));
    key["model"] = trial.definition.name;
    if (!trial.definition.source.empty()) key["model-file"] = Study::key_of(trial.definition);
    if (const Path& folder = trial.definition.folder; !folder.empty()) {
      key["model"] = std::filesystem::weakly_canonical(std::filesystem::absolute(folder)).string();
      key["model-folder"] =
          trial.definition.fingerprint +
          (folder_checksums_.contains(folder) ? folder_checksums_.at(folder) : "");
    }
    return key;
  }

  std::vector<json> keys() const {
    std::vector<json> all(candidates_.size());
    for (std::int64_t index = 0; index < std::ssize(all); ++index) all[index] = key_of(index);
    return all;
  }

  json all_input() const {
    return {keys(),
            rules_.folds,
            rules_.rungs,
            rules_.factor,
            ranks_per_trial_,
            flags_.on("refit"),
            flags_.has("init"),
            flags_.enumerator("compression", Compression::kBfloat16),
            flags_.has("folds"),
            flags_.has("test-data"),
            flags_.has("validation-data"),
            flags_.get<double>("validation").value_or(-1)};
  }

  /// Returns the trial that decides the splits. It is this launch's first trial, but with the
  /// --drop-columns of the folder's very first trial, so that the folds stay the same.
  Trial trial_that_splits() const {
    Trial trial = trial_at(0);
    if (!first_drop_columns_) return trial;
    trial.flags.values["drop-columns"] = *first_drop_columns_;
    trial.settings = settings_for(trial.flags, trial.definition);
    return trial;
  }

  /// Returns the facts that every trial depends on.
  json identity_of(const TrainingData& data, const Trial& first) const {
    json identity{{"--folds", rules_.folds},
                  {"--ranks-per-trial", ranks_per_trial_},
                  {"--data", data.identity()}};
    if (!init_.path.empty()) identity["the checksum of --init"] = init_checksum_;
    if (format_ == 1) return identity;
    const Schema& schema = data.splits().schema;
    if (schema.tokens) identity["the tokenizer"] = checksum_of(schema.tokens->tokenizer);
    identity["--drop-columns"] = first.flags.get<std::string>("drop-columns").value_or("");
    identity["--target"] = schema.classes == 0 ? "number" : "classes";
    identity["the share that is held out"] = schema.hold_out.share;
    identity["the validation split"] =
        runner_->takes_validation_split(data) ? data.validation_identity() : "a fold";
    return identity;
  }

  void open_study(const json& identity) {
    journal_.emplace(out_, identity);
    std::vector<json> compared = journal_->recorded();
    compared.push_back(key_of(0));
    require_comparable_words(compared);

    std::vector<Study::Entry> wanted;
    for (const Candidate& candidate : candidates_) {
      Study::Entry& entry = wanted.emplace_back(Study::Entry{key_of(std::ssize(wanted))});
      for (const Dimension& dimension : space_->dimensions()) {
        const FlagValue& value = candidate[entry.settings.size()];
        entry.settings[dimension.key] = json_of(value);
      }
      compared.push_back(entry.key);
    }
    require_comparable_windows(compared);
    std::vector<models::Definition> models;
    for (const auto& entry : models_) models.push_back(entry.second);
    std::vector<json> all;
    for (const Study::Entry& entry :
         study_.emplace(out_, std::move(wanted), models, journal_->recorded()).trials())
      all.push_back(entry.key);
    journal_->set_trials(std::move(all));
    leaderboard_.emplace(*study_, rules_);
  }

  /// A model with a small vocabulary is often right just by predicting the unknown word. Only the
  /// loss is corrected for that.
  void require_comparable_words(const std::vector<json>& keys) const {
    const auto differs = [&](const json& key) {
      return key.value("min-count", json(2)) != keys[0].value("min-count", json(2));
    };
    if (rules_.metric == Metric::kAccuracy && std::any_of(keys.begin(), keys.end(), differs))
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

  void prepare() {
    SavedWeights init{init_.path, std::exchange(init_.file, {}), init_.schema,
                      init_.has_usual_schema};
    if (group_->rank() > 0) init.file = {};
    runner_.emplace(*job_, *group_, flags_.has("folds") ? rules_.folds : 0, std::move(init));

    const Trial first = trial_that_splits();
    const TrainingData& opened = runner_->data_for(first, world_);
    const DataSplits& data = opened.splits();
    run_together(world_, [&] {
      runner_->fold_of(opened, 0);
      using enum LossTraits::Outputs;
      const LossTraits traits{.has_accuracy = data.schema.classes > 0 && !data.schema.binary,
                              .has_perplexity = first.definition.input == InputKind::kWords ||
                                                data.schema.tokens.has_value(),
                              .outputs = data.schema.binary         ? kBinaryLogits
                                         : data.schema.classes == 0 ? kNumbers
                                                                    : kOther};
      rules_.metric = choose_metric(first.settings.metric(), traits, first.definition.name);
      require_comparable_words(keys());
    });
    run_on_root(world_, [&] {
      open_study(identity_of(opened, first));
      scheduler_.emplace(rules_, estimate_costs(data), std::ssize(study_->trials()), *journal_);
      for (const std::string& line : data.schema.summary()) log::info(line);
      write_table();
      log::info(fmt::format(
          "{} by {}, on {} of {}: {} to train in the first of {}",
          counted(std::ssize(candidates_), "trial"), leaderboard_->metric_name(),
          counted(world_.size() / ranks_per_trial_, "group"), counted(ranks_per_trial_, "rank"),
          counted(scheduler_->tasks_left(), "fold"), counted(rules_.rungs, "rung")));
    });
  }

  /// Estimates each trial's cost as its samples times its parameters.
  std::vector<double> estimate_costs(const DataSplits& data) const {
    std::vector<double> costs(candidates_.size());
    for (std::int64_t index = 0; index < std::ssize(costs); ++index) {
      const Trial trial = trial_at(index);
      const std::int64_t size = data.train->size();
      const std::int64_t batch = std::min(trial.settings.sampler_options().global_batch, size);
      try {
        const Graph graph =
            build_for(models::with_values(trial.definition, trial.settings.get<std::string>("set")),
                      data.schema);
        costs[index] = static_cast<double>(ParameterLayout(graph).elements()) *
                       static_cast<double>(batch) *
                       static_cast<double>(trial.settings.last_step(trial.definition.recipe,
                                                                    divide_up(size, batch)));
      } catch (const InputError&) {
        costs[index] = 0;  // This trial will fail as soon as it runs.
      }
    }
    return costs;
  }

  void note_result(const FoldTask& task, const TaskResult& result) {
    std::string what = leaderboard_->name_of(task.trial);
    if (rules_.folds > 1) what += fmt::format(", fold {}", task.fold + 1);
    if (task.divisor > 1) what += fmt::format(", at 1/{}", task.divisor);
    if (result.error.empty()) {
      log::info(fmt::format("{}: {} {:.4g} in {:.1f} s; {} left", what, leaderboard_->metric_name(),
                            result.by(rules_.metric), result.seconds, scheduler_->tasks_left()));
    } else {
      log::warning(fmt::format("{} has failed: {}", what, result.error));
    }
    if (since_table_.elapsed() > kTableInterval) write_table();
  }

  void write_table() {
    replace_file(out_ / "trials.csv", leaderboard_->to_csv(scheduler_->statuses()));
    since_table_.restart();
  }

  /// Returns a trial's flags with its batch and rate spelled out, so that any rank count trains it
  /// alike.
  Flags winner_flags(std::int64_t index) const {
    const bool is_current = index < std::ssize(candidates_);
    Flags flags = is_current ? trial_flags(trial_at(index).flags) : study_->flags_of(index);
    const RunSettings settings =
        is_current ? trial_at(index).settings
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

  /// Returns the winner's own flags, as JSON.
  std::string conclude() {
    write_table();
    journal_->drop_all_states();
    const std::vector<TrialStatus> statuses = scheduler_->statuses();
    const TrialStatus& best = statuses[0];
    if (best.scores.empty()) throw Error("every trial has failed; the first: " + best.error);
    const Flags trial = winner_flags(best.trial);
    write_winner(out_, leaderboard_->to_json(best), trial, base_);
    if (flags_.on("json")) {
      for (const TrialStatus& status : statuses)
        print_result(world_, json_text(leaderboard_->to_json(status)));
    } else {
      print_result(world_, leaderboard_->to_table(statuses));
    }
    log::info(fmt::format("the best is {}; `halay train --config {} --out DIR` trains it",
                          leaderboard_->name_of(best.trial), (out_ / "best.toml").string()));
    return json_text(json_of(trial));
  }

  const Flags& flags_;
  Communicator& world_;
  Flags base_;
  Path out_;
  int ranks_per_trial_ = 1;
  std::optional<Space> space_;
  std::vector<Candidate> candidates_;
  std::map<std::string, models::Definition> models_;
  std::map<Path, std::string> folder_checksums_;
  HalvingScheduler::Rules rules_;
  std::int64_t format_ = kDataFormat;
  std::string earlier_metric_;
  std::optional<std::string> first_drop_columns_;
  SavedWeights init_;
  std::string init_checksum_;
  // Only rank 0 has these.
  std::optional<Journal> journal_;
  std::optional<Study> study_;
  std::optional<Leaderboard> leaderboard_;
  std::optional<HalvingScheduler> scheduler_;
  Stopwatch since_table_;
  // Keep this order: each member refers to earlier ones, so it must be destroyed before them.
  std::optional<Context> job_;
  std::unique_ptr<Communicator> group_;
  std::optional<TrialRunner> runner_;
};

}  // namespace

Flags run_search(const std::shared_ptr<Session>& session, const Flags& flags) {
  return Search(session, flags).run();
}

}  // namespace halay::search
