#include "launcher/search/search.h"

#include "core/base/checksum.h"
#include "core/base/stopped.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"
#include "halay/train/stop_signals.h"
#include "launcher/search/command_trials.h"
#include "launcher/search/dispatch.h"
#include "launcher/search/model_trials.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

using nlohmann::json;

/// Returns a checksum of all that the ranks must agree on.
std::string checksum_of(const Plan& plan, const Trials& trials, int ranks_per_trial) {
  const Rules& rules = plan.rules;
  json input{rules.folds, rules.repeats, rules.rungs, rules.factor, ranks_per_trial};
  for (const Candidate& candidate : plan.candidates) input.push_back(trials.key_of(candidate));
  return checksum_of_text(json_text(input));
}

/// Every listed trial must be possible. A sampler needs only some, since a trial that it draws
/// fails alone, so the first of its examples that are impossible are dropped.
void check_candidates(Plan& plan, const Trials& trials) {
  if (plan.sampler == Plan::Sampler::kList) {
    for (const Candidate& candidate : plan.candidates) trials.check(candidate);
    return;
  }
  for (;; plan.candidates.erase(plan.candidates.begin())) {
    try {
      return trials.check(plan.candidates[0]);
    } catch (const InputError&) {
      if (plan.candidates.size() == 1) throw;
    }
  }
}

/// Runs all tasks, and returns the winner's own flags as JSON. Collective.
std::string find_winner(const DispatchParts& parts) {
  Coordinator* const coordinator = parts.coordinator;
  std::string winner;
  try {
    dispatch(parts);
    run_on_root(parts.world, [&] {
      winner = json_text(coordinator->conclude());
      coordinator->note_end(RunState::kFinished);
    });
  } catch (const Stopped&) {
    run_on_root(parts.world, [&] { coordinator->note_end(RunState::kStopped); });
    throw;
  } catch (const std::exception& error) {
    if (coordinator != nullptr) coordinator->note_end(RunState::kFailed, error.what());
    throw;
  }
  return broadcast_text(parts.world, winner);
}

}  // namespace

// As in `train`, nothing is written before all input has been checked.
Flags run_search(const std::shared_ptr<Session>& session, const Flags& flags) {
  Communicator& world = session->world();
  const bool runs_commands = !flags.operands.empty();
  require_same(world, "the kind of trials", runs_commands ? "a command" : "a model");
  const std::unique_ptr<Trials> trials =
      runs_commands ? make_command_trials(session, flags) : make_model_trials(session, flags);
  const int group_size = ranks_per_trial(flags, world.size());
  Plan plan;
  run_together(world, [&] {
    plan = choose_plan(trials->space(), flags);
    check_candidates(plan, *trials);
  });
  require_same(world, "--space, or the flags of the trials",
               checksum_of(plan, *trials, group_size));

  json identity = trials->prepare(plan.candidates, plan.rules);
  if (plan.rules.repeats > 1) identity["--repeats"] = plan.rules.repeats;
  std::optional<Coordinator> coordinator;
  run_on_root(world, [&] { coordinator.emplace(flags, plan, *trials, identity, world); });
  catch_stop_signals();
  const Path out = flags.required_text("out");
  const std::string winner =
      find_winner({world, group_size, *trials, out, coordinator ? &*coordinator : nullptr});
  trials->close();
  if (runs_commands) return {};

  Flags training = flags_from_json(json::parse(winner), train_flags());
  training.add_defaults(without_trial_flags(training_part(flags)));
  training.values["out"] = (out / "refit").string();
  return training;
}

}  // namespace halay::search
