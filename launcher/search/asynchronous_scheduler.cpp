#include "launcher/search/asynchronous_scheduler.h"

#include <algorithm>

#include "halay/base/range.h"

namespace halay::search {
namespace {

using Status = TrialStatus::Status;

/// Returns how many trials the other groups start while one trial reaches `rung`, with a margin for
/// trials of unequal length.
std::int64_t lag_of(const Rules& rules, std::int64_t rung, std::int64_t groups) {
  constexpr double kLeastLengths = 2;
  const auto factor = static_cast<double>(rules.factor);
  const double mean_length = 1 + static_cast<double>(rules.rungs - 1) * (1 - 1 / factor);
  const double lengths =
      std::max(static_cast<double>(rules.length_of(rung)) / mean_length, kLeastLengths);
  const double beside = static_cast<double>(groups - 1) / static_cast<double>(rules.runs());
  return 1 + static_cast<std::int64_t>(std::min(std::ceil(beside * lengths), 1e9));
}

/// Returns the result of a run's longest task, or null.
const TaskResult* latest_of(const Journal::Results& results, std::int64_t run) {
  for (auto runs = results.rbegin(); runs != results.rend(); ++runs) {
    if (runs->second.contains(run)) return &runs->second.at(run);
  }
  return nullptr;
}

}  // namespace

AsynchronousScheduler::AsynchronousScheduler(const Parts& parts, Source source, std::int64_t groups)
    : Scheduler(parts),
      source_(std::move(source)),
      limit_(std::max(source_.limit, std::ssize(source_.trials))) {
  for (std::int64_t rung = 0; rung < rules_.rungs; ++rung) {
    rungs_.push_back({.lag = lag_of(rules_, rung, groups)});
    rungs_.back().scores.resize(rules_.runs_commands() ? rules_.runs() : 1);
  }
  for (const std::int64_t trial : source_.trials) {
    waiting_.insert(trial);
    if (next_tasks(trial).empty()) end(trial);
  }
}

std::vector<Task> AsynchronousScheduler::next_tasks(std::int64_t trial) const {
  std::vector<Task> tasks;
  const Journal::Results& results = journal_.results_of(trial);
  // A trial that halving has stopped is finished by a later launch that lists it, and has no rungs.
  const bool keeps_stops = rules_.rungs > 1 || source_.draw;
  if (rules_.runs_commands()) {
    for (std::int64_t run = 0; run < rules_.runs(); ++run) {
      const TaskResult* latest = latest_of(results, run);
      if (journal_.find({trial, run}) == nullptr &&
          (latest == nullptr || latest->goes_on || (!keeps_stops && latest->error.empty())))
        tasks.push_back({trial, run});
    }
    return tasks;
  }
  const TrialStatus status = standings_.status_of(trial);
  if (status.status != Status::kWaiting) return {};
  if (status.scores.empty()) return {{trial, 0, rules_.divisor_of(0)}};
  const auto goes_on = [](const auto& entry) { return entry.second.goes_on; };
  if (keeps_stops && std::ranges::none_of(results.at(status.divisor), goes_on)) return {};
  std::int64_t rung = 0;
  while (rules_.divisor_of(rung) >= status.divisor) ++rung;
  return {{trial, 0, rules_.divisor_of(rung)}};
}

void AsynchronousScheduler::fill_queue() {
  for (; started_ < limit_; ++started_) {
    const bool is_new = started_ == std::ssize(source_.trials);
    if (!is_new && ended_.contains(source_.trials[started_])) continue;
    if (!source_.may_start(is_new ? std::nullopt : std::optional(source_.trials[started_]))) {
      if (is_new) break;
      waiting_.erase(source_.trials[started_]);
      continue;
    }
    if (!catch_up(started_)) return;
    if (is_new) {
      known_.resize(started_);
      const std::optional<std::int64_t> drawn = source_.draw(known_);
      if (!drawn) break;
      source_.trials.push_back(*drawn);
      waiting_.insert(*drawn);
    }
    start(source_.trials[started_]);
    if (!has_tasks(source_.trials[started_])) continue;
    ++started_;
    return;
  }
  limit_ = std::ssize(waiting_) + ended_trials();
  started_ = std::ssize(source_.trials);
}

bool AsynchronousScheduler::catch_up(std::int64_t place) {
  // No trial is stopped at the last rung, so only a sampler needs its scores.
  for (std::int64_t rung = 0; rung < rules_.rungs - (source_.learns ? 0 : 1); ++rung) {
    for (RungScores& seen = rungs_[rung]; seen.known <= place - seen.lag; ++seen.known) {
      const std::int64_t trial = source_.trials[seen.known];
      const TrialStatus status = standings_.status_at(trial, rules_.divisor_of(rung));
      if (waiting_.contains(trial) && status.scores.empty()) return false;
      learn(seen.known, rung);
    }
  }
  return true;
}

void AsynchronousScheduler::learn(std::int64_t place, std::int64_t rung) {
  const std::int64_t trial = source_.trials[place];
  const std::int64_t divisor = rules_.divisor_of(rung);
  const TrialStatus status = standings_.status_at(trial, divisor);
  known_.resize(std::max(std::ssize(known_), place + 1));
  if (divisor == 1) {
    known_[place] = standings_.status_of(trial);
    return;
  }
  if (!status.scores.empty() || status.status == Status::kFailed) known_[place] = status;

  const auto add = [&](std::vector<double>& scores, double score) {
    scores.insert(
        std::ranges::upper_bound(scores, score, std::bind_front(&Rules::is_better, &rules_)),
        score);
  };
  std::vector<std::vector<double>>& lists = rungs_[rung].scores;
  if (!rules_.runs_commands() && !status.scores.empty()) add(lists[0], status.mean);
  for (std::int64_t run = 0; rules_.runs_commands() && run < rules_.runs(); ++run) {
    // An earlier launch may have had its rungs after other counts of scores.
    const TaskResult* result = journal_.find({trial, run, divisor});
    if (result != nullptr && result->error.empty() &&
        result->scores == rules_.first_rung_scores * rules_.length_of(rung))
      add(lists[run], result->by(rules_.metric));
  }
}

std::vector<Rung> AsynchronousScheduler::rungs_for(std::size_t list) const {
  std::vector<Rung> rungs;
  for (std::int64_t rung = 0; rung + 1 < rules_.rungs; ++rung) {
    const std::vector<double>& scores = rungs_[rung].scores[list];
    rungs.push_back({rules_.divisor_of(rung), rules_.first_rung_scores * rules_.length_of(rung)});
    if (!scores.empty())
      rungs.back().threshold = scores[divide_up(std::ssize(scores) + 1, rules_.factor) - 1];
  }
  return rungs;
}

void AsynchronousScheduler::start(std::int64_t trial) {
  if (!rules_.runs_commands()) {
    trial_rungs_[trial] = rungs_for(0);
    return after_tasks_of(trial);
  }
  for (Task& task : next_tasks(trial)) {
    task.rungs = rungs_for(task.run);
    std::erase_if(task.rungs, [&](const Rung& rung) {
      return journal_.find({trial, task.run, rung.divisor}) != nullptr;
    });
    queue(std::move(task));
  }
  if (!has_tasks(trial)) end(trial);
}

void AsynchronousScheduler::record(const Task& task, const TaskResult& result) {
  if (rules_.runs_commands() || task.divisor == 1) return journal_.record(task, result);
  // The last of a rung's results carries the decision, so that both are stored at once.
  TaskResult judged = result;
  double sum = 0;
  for (std::int64_t run = 0; run < rules_.runs(); ++run) {
    const TaskResult* own =
        run == task.run ? &result : journal_.find({task.trial, run, task.divisor});
    sum += own != nullptr && own->error.empty() ? own->by(rules_.metric) : NAN;
  }
  const std::vector<Rung>& rungs = trial_rungs_.at(task.trial);
  const auto threshold = std::ranges::find(rungs, task.divisor, &Rung::divisor)->threshold;
  const double mean = sum / static_cast<double>(rules_.runs());
  judged.goes_on = !std::isnan(mean) && !(threshold && rules_.is_better(*threshold, mean));
  journal_.record(task, judged);
}

void AsynchronousScheduler::after_tasks_of(std::int64_t trial) {
  if (!rules_.runs_commands()) {
    for (const Task& task : next_tasks(trial)) queue_runs(trial, task.divisor);
  }
  if (!has_tasks(trial)) end(trial);
}

void AsynchronousScheduler::end(std::int64_t trial) {
  waiting_.erase(trial);
  ended_.insert(trial);
  trial_rungs_.erase(trial);
  release_(trial);
}

bool AsynchronousScheduler::is_waiting(std::int64_t trial) const {
  return waiting_.contains(trial);
}

double AsynchronousScheduler::share_done() const {
  return static_cast<double>(ended_trials()) /
         static_cast<double>(std::max<std::int64_t>(limit_, 1));
}

}  // namespace halay::search
