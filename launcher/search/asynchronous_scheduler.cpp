#include "launcher/search/asynchronous_scheduler.h"

#include <algorithm>

#include "halay/base/range.h"

namespace halay::search {
namespace {

using Status = TrialStatus::Status;

/// Returns how many trials the other groups start while one trial reaches `rung`, with a margin for
/// trials of unequal length.
std::int64_t lag_of(const Rules& rules, std::int64_t rung, std::int64_t groups) {
  constexpr double kLeastRounds = 2;
  // Lengths are in those of the first rung. A round is the time of one trial of mean length.
  const auto factor = static_cast<double>(rules.factor);
  const double mean_length = 1 + static_cast<double>(rules.rungs - 1) * (1 - 1 / factor);
  const double rounds =
      std::max(static_cast<double>(rules.length_of(rung)) / mean_length, kLeastRounds);
  const double trials_per_round =
      static_cast<double>(groups - 1) / static_cast<double>(rules.runs_at(rules.divisor_of(0)));
  return 1 + static_cast<std::int64_t>(std::min(std::ceil(trials_per_round * rounds), 1e9));
}

}  // namespace

AsynchronousScheduler::AsynchronousScheduler(const Parts& parts, Source source, std::int64_t groups)
    : Scheduler(parts),
      source_(std::move(source)),
      limit_(std::max(source_.limit, std::ssize(source_.trials))) {
  for (std::int64_t rung = 0; rung < rules_.rungs; ++rung)
    rungs_.push_back({.lag = lag_of(rules_, rung, groups)});
  for (const std::int64_t trial : source_.trials) {
    waiting_.insert(trial);
    if (!next_divisor(trial)) end(trial);
  }
}

bool AsynchronousScheduler::goes_on(const TrialStatus& status) const {
  // Without rungs, every trial that a grid or a random search lists is to be finished.
  if (rules_.rungs == 1 && !source_.draw) return true;
  // A command may have finished its first run without reaching the next rung.
  if (rules_.runs_commands && journal_.find({status.trial, 0}) != nullptr) return true;
  for (const auto& [run, result] : journal_.results_of(status.trial).at(status.divisor)) {
    if (result.goes_on) return *result.goes_on;
  }
  // Synchronous halving stores no decision, but keeps the checkpoints of the trials in the lead.
  return source_.has_checkpoint(status.trial);
}

std::optional<std::int64_t> AsynchronousScheduler::next_divisor(std::int64_t trial) const {
  const TrialStatus status = standings_.status_of(trial);
  if (status.status != Status::kWaiting) return std::nullopt;
  if (status.scores.empty()) return rules_.divisor_of(0);
  if (!goes_on(status)) return std::nullopt;
  std::int64_t rung = 0;
  while (rules_.divisor_of(rung) >= status.divisor) ++rung;
  return rules_.divisor_of(rung);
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
    trial_rungs_[source_.trials[started_]] = present_rungs();
    after_tasks_of(source_.trials[started_]);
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
  if (status.scores.empty()) return;
  // An earlier launch may have had a command's rungs after other counts of scores.
  if (rules_.runs_commands && journal_.find({trial, 0, divisor})->scores !=
                                  rules_.first_rung_scores * rules_.length_of(rung))
    return;
  std::vector<double>& scores = rungs_[rung].scores;
  const auto is_better = std::bind_front(&Rules::is_better, &rules_);
  scores.insert(std::ranges::upper_bound(scores, status.mean, is_better), status.mean);
}

std::vector<Rung> AsynchronousScheduler::present_rungs() const {
  std::vector<Rung> rungs;
  for (std::int64_t rung = 0; rung + 1 < rules_.rungs; ++rung) {
    const std::vector<double>& scores = rungs_[rung].scores;
    rungs.push_back({rules_.divisor_of(rung), rules_.first_rung_scores * rules_.length_of(rung)});
    if (!scores.empty())
      rungs.back().threshold = scores[divide_up(std::ssize(scores) + 1, rules_.factor) - 1];
  }
  return rungs;
}

void AsynchronousScheduler::record(const Task& task, const TaskResult& result) {
  if (rules_.runs_commands || task.divisor == 1) return journal_.record(task, result);
  double sum = 0;
  for (std::int64_t run = 0; run < rules_.runs(); ++run) {
    const TaskResult* own =
        run == task.run ? &result : journal_.find({task.trial, run, task.divisor});
    if (own == nullptr || !own->error.empty()) return journal_.record(task, result);
    sum += own->by(rules_.metric);
  }
  // The last of a rung's results carries the decision, so that both are stored at once.
  const Rung& rung = *std::ranges::find(trial_rungs_.at(task.trial), task.divisor, &Rung::divisor);
  TaskResult judged = result;
  judged.goes_on = rung.lets_pass(sum / static_cast<double>(rules_.runs()), rules_);
  journal_.record(task, judged);
}

/// The first run passes the rungs, and the others follow once it has finished.
void AsynchronousScheduler::queue_command(std::int64_t trial) {
  if (rules_.rungs == 1 || journal_.find({trial, 0}) != nullptr) return queue_runs(trial, 1);
  Task task{.trial = trial, .rungs = trial_rungs_.at(trial)};
  std::erase_if(task.rungs, [&](const Rung& rung) {
    return journal_.find({trial, 0, rung.divisor}) != nullptr;
  });
  queue(std::move(task));
}

void AsynchronousScheduler::after_tasks_of(std::int64_t trial) {
  if (const std::optional<std::int64_t> divisor = next_divisor(trial))
    rules_.runs_commands ? queue_command(trial) : queue_runs(trial, *divisor);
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
