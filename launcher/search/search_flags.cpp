#include "launcher/search/search_flags.h"

#include <algorithm>
#include <array>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

constexpr std::int64_t kUsualTrials = 20;
constexpr std::int64_t kMostUsualRungs = 4;

/// This many random candidates stand in for a sampler's trials when the input is checked.
constexpr std::int64_t kExamples = 100;

void choose_trials(const Space& space, const Flags& flags, Plan& plan) {
  const std::optional<std::string> method = flags.get<std::string>("method");
  if (method == "grid" && flags.has("trials"))
    throw InputError("--trials draws at random, which --method grid does not; drop one");
  const bool draws = method == "random" || method == "tpe" || flags.has("trials");
  if (method == "grid" || (!draws && !space.has_interval())) {
    plan.candidates = space.grid();
    return;
  }
  const std::int64_t count =
      flags.get<std::int64_t>("trials").value_or(plan.time_budget ? kMostTrials : kUsualTrials);
  if (method == "tpe" || (plan.time_budget && !flags.has("trials"))) {
    plan.sampler = method == "tpe" ? Plan::Sampler::kTpe : Plan::Sampler::kRandom;
    plan.limit = count;
  }
  plan.candidates = space.draw(plan.limit > 0 ? kExamples : count, plan.rules.seed);
}

void choose_rungs(const Flags& flags, std::int64_t trials, Rules& rules) {
  const std::optional<std::string> method = flags.get<std::string>("method");
  bool halves = method == "halving";
  for (const std::string name : {"halving-factor", "rungs", "first-rung"}) {
    if (flags.has(name) && method != "halving" && method != "tpe")
      throw InputError(fmt::format("--{} needs --method halving or tpe", name));
    halves = halves || flags.has(name);
  }
  if (!halves) return;
  flags.read("halving-factor", rules.factor);
  flags.read("first-rung", rules.first_rung_scores);
  // A model's rungs are added until the last one has about one trial.
  while (rules.rungs < kMostUsualRungs &&
         (rules.runs_commands || rules.length_of(rules.rungs) <= trials))
    ++rules.rungs;
  flags.read("rungs", rules.rungs);
}

void check_seeds(const Space& space, const Rules& rules) {
  const auto seed = std::ranges::find(space.dimensions(), "seed", &Dimension::key);
  if (seed == space.dimensions().end()) return;
  if (rules.repeats > 1)
    throw InputError("--repeats sets the seeds, so seed cannot be a key of --space too");
  if (seed->choices.size() > 1)
    log::warning("a search over seed crowns the luckiest one; --repeats takes the mean instead");
}

}  // namespace

FlagGroup search_flags() {
  Flag budget = number_flag(
      "time-budget", "Start no more trials once all launches have taken this long.", 1e-3, 1e9);
  budget.placeholder = "SECONDS";
  return {
      "Search",
      {text_flag("space", "FILE", "A TOML file. A list is a choice, and a table a range."),
       choice_flag(
           "method", {"grid", "random", "halving", "tpe"},
           "tpe learns from earlier trials. Default: random with a range or --trials, else grid."),
       integer_flag(
           "trials", 1,
           "Draw N trials. Default: 20, the whole grid, or as many as --time-budget allows.",
           kMostTrials),
       budget,
       integer_flag("folds", 1,
                    "Cross-validate N times. Default: once, on the validation split that is given, "
                    "or a fifth.",
                    1000),
       integer_flag("repeats", 1, "Average each trial over N seeds, from --seed on. Default: 1.",
                    1000),
       integer_flag("ranks-per-trial", 1, "The size of each group. Default: 1.", 1e6),
       integer_flag("halving-factor", 2, "One in N trials goes on, N times as far. Default: 3.",
                    100),
       integer_flag("rungs", 1,
                    "The rounds of halving, which this turns on for tpe. Default: up to 4.", 8),
       integer_flag("first-rung", 1, "Halving first judges a command by its Nth score. Default: 1.",
                    1e4),
       switch_flag("maximize", "A command's higher score wins."),
       integer_flag("keep-trials", 1,
                    "Keep the weights or the files of the N best trials. Default: as before, or 1.",
                    kMostTrials),
       switch_flag("refit", "Train the winner as `train` would, on all ranks, in refit/.")}};
}

void require_command_flags(const Flags& flags) {
  constexpr auto kShared =
      std::to_array<std::string_view>({"out", "config", "seed", "json", "threads", "timeout"});
  for (const auto& [name, value] : flags.values) {
    if (name == "folds" || name == "refit")
      throw InputError(fmt::format("--{} is for halay's own models, and not for a command", name));
    if (find_setting(name) != nullptr && std::ranges::count(kShared, name) == 0)
      throw InputError(fmt::format(
          "--{} would not reach the command; give the command its flags after --", name));
  }
}

Flags training_part(const Flags& flags) {
  for (const Setting& setting : all_settings()) {
    if (setting.search_role() == InSearch::kRefused && flags.has(setting.flag.name))
      throw InputError(fmt::format("a search's trials cannot take --{}", setting.flag.name));
  }
  if (flags.on("maximize"))
    throw InputError("--maximize is for a command; a model's trials are ranked by --metric");
  if (flags.has("first-rung"))
    throw InputError("--first-rung is for a command; a model's rungs are shares of its steps");
  Flags training = flags;
  for (const Flag& flag : search_flags().flags) training.values.erase(flag.name);
  training.values.erase("config");
  return training;
}

Flags trial_flags(const Flags& training) {
  Flags trial = training;
  std::erase_if(trial.values, [](const auto& entry) {
    // The other precisions belong to the device, and a search may go on with either of them.
    if (entry.first == "precision") return entry.second != FlagValue("bf16");
    const InSearch role = find_setting(entry.first)->search_role();
    return role != InSearch::kVaries && role != InSearch::kInTrial;
  });
  return trial;
}

Flags without_trial_flags(Flags training) {
  const Flags trial = trial_flags(training);
  std::erase_if(training.values, [&](const auto& entry) { return trial.has(entry.first); });
  return training;
}

int ranks_per_trial(const Flags& flags, int ranks) {
  const auto size = static_cast<int>(flags.get<std::int64_t>("ranks-per-trial").value_or(1));
  if (ranks % size == 0) return size;
  throw InputError(
      fmt::format("--ranks-per-trial {0} needs a multiple of {0} ranks, not {1}", size, ranks));
}

Plan choose_plan(const Space& space, const Flags& flags) {
  Plan plan{.rules = {.runs_commands = !flags.operands.empty()}};
  flags.read("folds", plan.rules.folds);
  flags.read("repeats", plan.rules.repeats);
  flags.read("seed", plan.rules.seed);
  check_seeds(space, plan.rules);
  if (const auto seconds = flags.get<double>("time-budget")) plan.time_budget = Seconds(*seconds);
  choose_trials(space, flags, plan);
  choose_rungs(flags, plan.limit > 0 ? plan.limit : std::ssize(plan.candidates), plan.rules);
  return plan;
}

}  // namespace halay::search
