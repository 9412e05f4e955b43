#include "launcher/search/coordinator.h"

#include <algorithm>
#include <numeric>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/folder_owner.h"
#include "core/io/json_lines.h"
#include "launcher/runtime/print.h"
#include "launcher/search/asynchronous_scheduler.h"
#include "launcher/search/halving_scheduler.h"
#include "launcher/search/leaderboard.h"

namespace halay::search {
namespace {

using nlohmann::json;
using Status = TrialStatus::Status;

constexpr Seconds kIntervalWithNews{5};
/// A launch that is killed loses at most this much of its time from the budget's account.
constexpr Seconds kLongestInterval{60};

/// A sampler gives up once this many trials have failed, and none has had a score.
constexpr std::int64_t kMostFailuresInARow = 20;
constexpr std::string_view kAllFailed = "every trial has failed";

/// What the history says of the earlier launches.
struct Past {
  Seconds spent{};
  bool have_all_failed = false;
};

Past past_of(const Path& folder) {
  Past past;
  for_each_json_line(folder / run_files::kHistory, [&](const json& record) {
    if (record.contains("seconds") && record["seconds"].is_number())
      past.spent = Seconds(record["seconds"].get<double>());
    past.have_all_failed = record.contains("error") && record["error"].is_string() &&
                           record["error"].get<std::string>().starts_with(kAllFailed);
  });
  return past;
}

/// Returns `trials` sorted by a figure of each one's place, the highest first.
std::vector<std::int64_t> sorted_by(std::vector<std::int64_t> trials,
                                    const std::function<double(std::size_t)>& figure) {
  std::map<std::int64_t, double> figures;
  for (std::size_t place = 0; place < trials.size(); ++place)
    figures[trials[place]] = figure(place);
  std::ranges::stable_sort(trials, std::greater(),
                           [&](std::int64_t trial) { return figures[trial]; });
  return trials;
}

}  // namespace

Coordinator::Coordinator(const Flags& flags, const Plan& plan, Trials& trials, const json& identity,
                         const Communicator& world)
    : flags_(flags),
      plan_(plan),
      rules_(plan.rules),
      trials_(trials),
      out_(flags.required_text("out")),
      journal_(out_, identity),
      groups_(world.size() / ranks_per_trial(flags, world.size())) {
  trials.join_study(journal_, plan.candidates);
  open_study();
  const Past past = past_of(out_);
  if (past.have_all_failed) forget_failures();
  spent_earlier_ = past.have_all_failed ? Seconds() : past.spent;
  folders_.emplace(out_, rules_, journal_, flags.get<std::int64_t>("keep-trials"));
  schedule();
  const bool is_open_ended = plan.time_budget && plan.limit == kMostTrials;
  history_.emplace(out_).note_launch({.step = scheduler_->ended_trials(),
                                      .last_step = is_open_ended ? 0 : scheduler_->trials(),
                                      .metric = rules_.metric,
                                      .hosts = hosts_of(world)});
  write_progress();
  log::info(fmt::format("{} by {}, on {} of {}, with {} each and {}",
                        is_open_ended ? "trials" : counted(scheduler_->trials(), "trial"),
                        rules_.metric, counted(groups_, "group"),
                        counted(world.size() / groups_, "rank"), counted(rules_.runs(), "run"),
                        counted(rules_.rungs, "rung")));
}

Study::Entry Coordinator::entry_of(const Candidate& candidate) const {
  return {trials_.key_of(candidate), settings_of(trials_.space(), candidate)};
}

std::optional<Candidate> Coordinator::own_candidate(const Study::Entry& entry) const {
  Candidate candidate = candidate_of(trials_.space(), entry.settings);
  const bool is_listed = std::ranges::count(plan_.candidates, candidate) > 0;
  if (!is_listed && !trials_.space().contains(candidate)) return std::nullopt;
  if (json_text(trials_.key_of(candidate)) != json_text(entry.key)) return std::nullopt;
  return candidate;
}

bool Coordinator::take_on(std::int64_t trial, const Candidate& candidate) {
  taken_.insert(candidate);
  if (!own_trials_.insert(trial).second) return false;
  order_.push_back(trial);
  candidates_.push_back(candidate);
  return true;
}

void Coordinator::open_study() {
  std::vector<Study::Entry> listed;
  if (plan_.sampler == Plan::Sampler::kList) {
    for (const Candidate& candidate : plan_.candidates) listed.push_back(entry_of(candidate));
  }
  study_.emplace(out_, journal_, listed, std::bind_front(&Trials::can_train, &trials_));
  const std::vector<std::int64_t> indices = study_->add(listed);
  for (std::size_t place = 0; place < indices.size(); ++place)
    take_on(indices[place], plan_.candidates[place]);
  for (std::int64_t trial = 0; listed.empty() && trial < journal_.trials(); ++trial) {
    if (const auto candidate = own_candidate(study_->trials()[trial])) take_on(trial, *candidate);
  }
}

void Coordinator::forget_failures() {
  for (std::int64_t trial = 0; trial < journal_.trials(); ++trial) {
    if (!journal_.results_of(trial).empty())
      std::filesystem::remove_all(out_ / folder_of_trial(trial));
  }
  journal_.forget_all();
  std::filesystem::remove(out_ / run_files::kHistory);
}

void Coordinator::schedule() {
  const Scheduler::Parts parts{rules_, journal_,
                               std::bind_front(&TrialFolders::release, &*folders_)};
  const bool is_list = plan_.sampler == Plan::Sampler::kList;
  if (is_list && !plan_.time_budget && !rules_.runs_commands) {
    // The most costly trials go first, so that the groups finish together.
    const auto cost = [&](std::size_t place) { return trials_.cost_of(candidates_[place]); };
    scheduler_ = std::make_unique<HalvingScheduler>(parts, sorted_by(order_, cost));
    return;
  }
  // In a grid's own order, a budget would end in one corner, and trials that get ever better would
  // all pass their rungs.
  const bool shuffles = is_list && (plan_.time_budget || rules_.rungs > 1) && !flags_.has("trials");
  const Random random(rules_.seed, RandomPurpose::kOrder);
  AsynchronousScheduler::Source source{
      .trials = shuffles ? sorted_by(order_, std::bind_front(&Random::uniform, random)) : order_,
      .limit = plan_.limit,
      .learns = plan_.sampler == Plan::Sampler::kTpe,
      .may_start = std::bind_front(&Coordinator::may_start, this),
      .has_checkpoint = std::bind_front(&TrialFolders::has_checkpoint, &*folders_)};
  if (!is_list) source.draw = std::bind_front(&Coordinator::draw, this);
  scheduler_ = std::make_unique<AsynchronousScheduler>(parts, std::move(source), groups_);
}

bool Coordinator::may_start(std::optional<std::int64_t> trial) const {
  if (!trial && !has_score_ && scheduler_->ended_trials() >= kMostFailuresInARow) return false;
  return !plan_.time_budget || spent() < *plan_.time_budget ||
         (trial && folders_->has_begun(*trial));
}

Observations Coordinator::observe(const std::vector<TrialStatus>& known) const {
  std::vector<std::size_t> places(known.size());
  std::iota(places.begin(), places.end(), 0);
  const Standings standings(rules_, journal_);
  std::ranges::stable_sort(places, [&](std::size_t left, std::size_t right) {
    return standings.is_ahead(known[left], known[right]);
  });
  Observations observations;
  for (const std::size_t place : places)
    (known[place].scores.empty() ? observations.unscored : observations.ranked)
        .push_back(&candidates_[place]);
  return observations;
}

std::optional<std::int64_t> Coordinator::draw(const std::vector<TrialStatus>& known) {
  const Random random = Random(rules_.seed, RandomPurpose::kSearch).fork(order_.size());
  // Each round takes one more candidate, so the rounds end with the space.
  for (;;) {
    const std::optional<Candidate> candidate =
        plan_.sampler == Plan::Sampler::kTpe
            ? suggest_by_tpe(trials_.space(), observe(known), taken_, random)
            : trials_.space().draw_new(taken_, random);
    if (!candidate) return std::nullopt;
    if (take_on(study_->add({entry_of(*candidate)})[0], *candidate)) return order_.back();
  }
}

std::optional<Order> Coordinator::next() {
  const std::optional<Task> task = scheduler_->next();
  if (!task) return std::nullopt;
  running_.emplace(std::pair(task->trial, task->run), Stopwatch());
  const std::string run = rules_.name_of_run(task->run, ' ', ", ");
  return Order{*task, study_->trials()[task->trial].settings,
               fmt::format("trial {}{}{}", task->trial + 1, run.empty() ? "" : ", ", run),
               folders_->folder_of(task->trial, task->run)};
}

void Coordinator::take(const Task& task, const Report& report) {
  if (report.kind == Report::Kind::kSaved) report_saved(out_);
  if (report.kind != Report::Kind::kRung && report.kind != Report::Kind::kResult) return;
  scheduler_->record({task.trial, task.run, report.divisor}, report.result);
  has_news_ = true;
  has_score_ = has_score_ || (report.kind == Report::Kind::kResult && report.result.error.empty());
  if (report.kind == Report::Kind::kRung) return;
  running_.erase({task.trial, task.run});
  scheduler_->finish(task);
  log_result(task, report);
  // Each new best score is recorded at once, for the report's chart of it.
  const Standings standings(rules_, journal_);
  const TrialStatus status = standings.status_of(task.trial);
  if (status.status == Status::kFinished && (!best_ || standings.is_ahead(status, *best_)))
    write_progress();
}

void Coordinator::log_result(const Task& task, const Report& report) const {
  const TaskResult& result = report.result;
  std::string what = name_of(*study_, task.trial);
  if (rules_.runs() > 1) what += ", " + rules_.name_of_run(task.run, ' ', ", ");
  if (!result.error.empty())
    return log::warning(fmt::format("{} has failed: {}", what, result.error));
  if (report.divisor > 1) {
    what += rules_.runs_commands ? fmt::format(", stopped at step {}", result.step)
                                 : fmt::format(", at 1/{}", report.divisor);
  }
  const std::optional<Seconds> left = time_left();
  log::info(fmt::format("{}: {} {:.4g} in {:.1f} s{}", what, rules_.metric,
                        result.by(rules_.metric), result.seconds,
                        left ? fmt::format("; {} left", duration_text(*left)) : ""));
}

std::optional<Seconds> Coordinator::time_left() const {
  std::optional<Seconds> left;
  if (const double done = scheduler_->share_done(); done > 0) {
    // The time of the running tasks has gone into work that does not yet count as done.
    Seconds for_done = spent();
    for (const auto& [task, clock] : running_) for_done -= clock.elapsed() / groups_;
    left = std::max(for_done / done - spent(), Seconds());
  }
  if (!plan_.time_budget) return left;
  const Seconds allowed = std::max(*plan_.time_budget - spent(), Seconds());
  return std::min(left.value_or(allowed), allowed);
}

bool Coordinator::is_due_to_write() const {
  return since_written_.elapsed() > (has_news_ ? kIntervalWithNews : kLongestInterval);
}

void Coordinator::write_progress() {
  journal_.lock().require_held();
  const std::vector<TrialStatus> statuses = scheduler_->statuses();
  replace_file(out_ / "trials.csv", Leaderboard(*study_, rules_).to_csv(statuses));
  if (!statuses.empty() && statuses[0].status == Status::kFinished) best_ = statuses[0];
  has_score_ = has_score_ || (!statuses.empty() && !statuses[0].scores.empty());
  nlohmann::ordered_json fields{{"seconds", spent().count()}};
  if (best_) fields["score"] = best_->mean;
  if (const std::optional<Seconds> left = time_left()) fields["seconds_left"] = left->count();
  history_->append("progress", scheduler_->ended_trials(), fields);
  since_written_.restart();
  has_news_ = false;
}

json Coordinator::conclude() {
  const std::vector<TrialStatus> statuses = scheduler_->statuses();
  if (statuses.empty()) throw Error("--time-budget was spent before the first trial; raise it");
  const TrialStatus& best = statuses[0];
  if (best.scores.empty()) throw Error(fmt::format("{}; the first: {}", kAllFailed, best.error));

  const Leaderboard leaderboard(*study_, rules_);
  const Study::Entry& entry = study_->trials()[best.trial];
  const json flags =
      trials_.write_winner({entry, own_candidate(entry), name_of(*study_, best.trial),
                            leaderboard.to_json(best), out_ / folders_->folder_of(best.trial, 0)});
  if (flags_.on("json")) {
    for (const TrialStatus& status : statuses) print_result(json_text(leaderboard.to_json(status)));
  } else {
    print_result(leaderboard.to_table(statuses));
  }
  return flags;
}

void Coordinator::note_end(RunState state, const std::string& error) {
  try {
    write_progress();
    history_->note_end(scheduler_->ended_trials(), state, error);
  } catch (const Error&) {
    // After a failure, the cause is usually the same, and is reported anyway.
    if (error.empty()) throw;
  }
}

}  // namespace halay::search
