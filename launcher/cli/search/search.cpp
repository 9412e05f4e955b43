#include "core/base/atomic_file.h"
#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"
#include "halay/models/model_file.h"
#include "halay/train/stop_signals.h"
#include "launcher/cli/command.h"
#include "launcher/cli/config_file.h"
#include "launcher/cli/job_flags.h"
#include "launcher/cli/model_flags.h"
#include "launcher/cli/search/dispatch.h"
#include "launcher/cli/search/leaderboard.h"
#include "launcher/cli/search/search_flags.h"
#include "launcher/cli/train_flags.h"

namespace halay::cli {
namespace {

using nlohmann::json;

constexpr Seconds kTableInterval{5};

std::string checksum_of(const std::string& text) {
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

json json_of(const Flags& flags) {
  json object = json::object();
  for (const auto& [name, value] : flags.values) object[name] = cli::json_of(value);
  return object;
}

/// One launch of `search`. As in `train`, nothing is written before all input has been checked.
class Search {
 public:
  Search(const std::shared_ptr<Session>& session, const Flags& flags)
      : flags_(flags), world_(session->world()) {
    run_together(world_, [&] { read_input(); });
    require_same(world_, "--space, or the flags of the trials",
                 checksum_of(json_text(all_input())));
    job_.emplace(session, job_options(flags));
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
              .tournament = tournament_ ? &*tournament_ : nullptr,
              .on_result = std::bind_front(&Search::note_result, this)});
    std::array<std::int64_t, 1> winner{};
    run_on_root(world_, [&] { winner[0] = conclude(); });
    world_.broadcast(view_of(winner));
    group_->close();
    job_->world().close();
    Flags flags = pinned_flags(winner[0]);
    flags.values["out"] = (out_ / "refit").string();
    return flags;
  }

 private:
  void read_input() {
    base_ = training_part(flags_);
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
      models::with_values(models_[name], base_.get<std::string>("set").value_or(""));
    }
    const Trial first = trial_at(0);
    rules_ = choose_rules(flags_, std::ssize(candidates_), metric_for(base_, first.definition));
    board_.emplace(*space_, candidates_, rules_);
  }

  Trial trial_at(std::int64_t index) const {
    Flags flags = space_->flags_of(candidates_[index], base_);
    const models::Definition& model = models_.at(flags.required_text("model"));
    RunSettings settings = RunSettings::resolve(flags, model, ranks_per_trial_);
    return {std::move(flags), model, std::move(settings)};
  }

  /// All that decides a trial's result, but for what all trials share.
  json key_of(std::int64_t index) const {
    const Trial trial = trial_at(index);
    json key = json_of(recipe_part(trial.flags));
    key["model"] = trial.definition.name;
    if (!trial.definition.source.empty())
      key["model-file"] =
          fmt::format("{} {}", trial.definition.fingerprint, trial.definition.recipe.epochs);
    return key;
  }

  std::vector<json> keys() const {
    std::vector<json> all(candidates_.size());
    for (std::int64_t index = 0; index < std::ssize(all); ++index) all[index] = key_of(index);
    return all;
  }

  json all_input() const {
    return {keys(),           rules_.folds,       rules_.rungs,       rules_.factor,
            ranks_per_trial_, flags_.on("refit"), flags_.has("init"), compression_in(flags_)};
  }

  void prepare() {
    std::string init;
    run_on_root(world_, [&] {
      if (flags_.has("init")) init = to_safetensors(open_safetensors(flags_.required_text("init")));
    });
    init = broadcast_text(world_, std::move(init));
    json identity{{"--folds", rules_.folds}, {"--ranks-per-trial", ranks_per_trial_}};
    if (!init.empty()) identity["the checksum of --init"] = checksum_of(init);
    TensorFile weights = init.empty() ? TensorFile() : from_safetensors(std::move(init));
    const WeightsNotes notes = WeightsNotes::share(world_, weights, "--init");
    runner_.emplace(*job_, *group_, rules_.folds,
                    group_->rank() == 0 ? std::move(weights) : TensorFile(), notes.schema);

    const DataSplits& data = runner_->data_for(trial_at(0), world_);
    run_together(world_, [&] { runner_->fold_of(data, trial_at(0).definition, 0); });
    run_on_root(world_, [&] {
      identity["--data"] = data.train->fingerprint();
      journal_.emplace(out_, identity, keys());
      tournament_.emplace(rules_, estimate_costs(data), *journal_);
      write_table();
      log::info(fmt::format(
          "{} by {}, on {} of {}: {} to train in the first of {}",
          counted(std::ssize(candidates_), "trial"), board_->metric_name(),
          counted(world_.size() / ranks_per_trial_, "group"), counted(ranks_per_trial_, "rank"),
          counted(tournament_->units_left(), "fold"), counted(rules_.rungs, "rung")));
    });
  }

  /// Samples times parameters.
  std::vector<double> estimate_costs(const DataSplits& data) const {
    std::vector<double> costs(candidates_.size());
    for (std::int64_t index = 0; index < std::ssize(costs); ++index) {
      const Trial trial = trial_at(index);
      const std::int64_t size = data.train->size();
      const std::int64_t batch = std::min(trial.settings.sampler_options().global_batch, size);
      try {
        const Graph graph = trial.settings.applied_to(trial.definition)
                                .build(data.schema.sample, data.schema.classes);
        costs[index] = static_cast<double>(ParameterLayout(graph).elements()) *
                       static_cast<double>(batch) *
                       static_cast<double>(last_step_of(trial.flags, trial.definition.recipe,
                                                        divide_up(size, batch)));
      } catch (const InputError&) {
        costs[index] = 0;  // It fails at once, in its turn.
      }
    }
    return costs;
  }

  void note_result(const Unit& unit, const UnitResult& result) {
    std::string what = board_->name_of(unit.trial);
    if (rules_.folds > 1) what += fmt::format(", fold {}", unit.fold + 1);
    if (unit.divisor > 1) what += fmt::format(", at 1/{}", unit.divisor);
    if (result.error.empty()) {
      log::info(fmt::format("{}: {} {:.4g} in {:.1f} s; {} left", what, board_->metric_name(),
                            rules_.metric == Metric::kLoss ? result.loss : result.accuracy,
                            result.seconds, tournament_->units_left()));
    } else {
      log::warning(fmt::format("{} has failed: {}", what, result.error));
    }
    if (since_table_.elapsed() > kTableInterval) write_table();
  }

  void write_table() {
    replace_file(out_ / "trials.csv", board_->to_csv(tournament_->standings()));
    since_table_.restart();
  }

  /// With the batch and the rate that the trial had, so that any rank count trains it alike.
  Flags pinned_flags(std::int64_t index) const {
    Trial trial = trial_at(index);
    trial.flags.values.erase("batch");
    for (const char* name : {"global-batch", "lr"})
      trial.flags.values[name] = trial.settings.values().values.at(name);
    return trial.flags;
  }

  std::string config_of(std::int64_t index) const {
    const Flags all = pinned_flags(index);
    Flags config = recipe_part(all);
    for (const std::string name : {"data", "test-data", "init", "model"}) {
      if (all.has(name) && (name != "model" || !trial_at(index).definition.source.empty()))
        config.values[name] = std::filesystem::absolute(all.required_text(name)).string();
    }
    return config_text(config);
  }

  /// Returns the winner.
  std::int64_t conclude() {
    write_table();
    journal_->drop_all_states();
    const std::vector<Standing> standings = tournament_->standings();
    const Standing& best = standings[0];
    if (best.scores.empty()) throw Error("every trial has failed; the first: " + best.error);
    replace_file(out_ / "best.json", json_text(board_->to_json(best), 2) + '\n');
    replace_file(out_ / "best.toml", config_of(best.trial));
    if (flags_.on("json")) {
      for (const Standing& standing : standings)
        print_result(world_, json_text(board_->to_json(standing)));
    } else {
      print_result(world_, board_->to_table(standings));
    }
    log::info(fmt::format("the best is {}; `halay train --config {}` trains it",
                          board_->name_of(best.trial), (out_ / "best.toml").string()));
    return best.trial;
  }

  const Flags& flags_;
  Communicator& world_;
  Flags base_;
  Path out_;
  int ranks_per_trial_ = 1;
  std::optional<Space> space_;
  std::vector<Candidate> candidates_;
  std::map<std::string, models::Definition> models_;
  Tournament::Rules rules_;
  std::optional<Leaderboard> board_;
  // On rank 0 only.
  std::optional<Journal> journal_;
  std::optional<Tournament> tournament_;
  Stopwatch since_table_;
  // Each of these uses the ones above it.
  std::optional<Context> job_;
  std::unique_ptr<Communicator> group_;
  std::optional<TrialRunner> runner_;
};

void run_search(const std::shared_ptr<Session>& session, const Flags& flags) {
  const Flags winner = Search(session, flags).run();
  if (flags.on("refit")) train_command().run(session, winner);
}

}  // namespace

Command search_command() {
  std::vector<FlagGroup> groups = train_flags();
  groups.insert(groups.begin(), search_flags());
  return {
      .name = "search",
      .summary = "Try many settings, on groups of ranks. With the same --out again, it resumes.",
      .usage = "--space FILE --model MODEL --data PATH --out DIR [FLAGS]",
      .groups = groups,
      .examples = R"(
  With a space.toml of these two lines:
    lr = [1e-4, 3e-4, 1e-3]
    optimizer = ["adam", "rmsprop"]
  the whole grid, cross-validated on four groups of two ranks:
    mpirun -np 8 halay search --space space.toml --folds 5 --ranks-per-trial 2 \
        --model mnist-cnn --data DIR --out runs/search
  Stopping poor trials early, and training the winner:
    halay search --space space.toml --method halving --refit \
        --model mnist-cnn --data DIR --out runs/quick
)",
      .rivals = rival_train_flags(),
      .run = run_search};
}

}  // namespace halay::cli
