#include "launcher/search/halving_scheduler.h"

#include <algorithm>

#include "halay/base/range.h"

namespace halay::search {
namespace {

using Status = TrialStatus::Status;

/// This bounds the disk space of a rung. A promoted trial without checkpoints starts afresh.
constexpr std::int64_t kMostHeld = 32;

bool is_beyond(const TrialStatus& status, std::int64_t divisor) {
  return !status.scores.empty() && status.divisor < divisor;
}

/// Returns the work that takes one trial through `rung`, in lengths of the first rung.
double work_of(const Rules& rules, std::int64_t rung) {
  return static_cast<double>(rules.length_of(rung) - (rung > 0 ? rules.length_of(rung - 1) : 0));
}

}  // namespace

HalvingScheduler::HalvingScheduler(const Parts& parts, std::vector<std::int64_t> trials)
    : Scheduler(parts), trials_(std::move(trials)), admitted_(trials_.begin(), trials_.end()) {
  begin_rung();
}

std::int64_t HalvingScheduler::places_after(std::int64_t trials) const {
  return divide_up(trials, rules_.factor);
}

void HalvingScheduler::begin_rung() {
  through_ = 0;
  held_.clear();
  for (const std::int64_t trial : trials_) {
    if (!admitted_.contains(trial)) continue;
    const TrialStatus so_far = standings_.status_of(trial);
    if (so_far.status != Status::kFailed && !is_beyond(so_far, divisor()))
      queue_runs(trial, divisor());
    if (!has_tasks(trial)) pass_rung(trial, false);
  }
}

void HalvingScheduler::pass_rung(std::int64_t trial, bool has_run) {
  ++through_;
  TrialStatus status = standings_.status_of(trial);
  if (status.status != Status::kWaiting) return release_(trial);
  if (is_beyond(status, divisor())) return;
  const std::int64_t most = std::min(places_after(std::ssize(admitted_)), kMostHeld);
  const std::optional<std::int64_t> last = standings_.insert(held_, std::move(status), most);
  if (last && has_run) release_(*last);
}

void HalvingScheduler::promote() {
  // Only this rung's scores count, so that a resume makes the same choice.
  std::set<std::int64_t> promoted;
  std::vector<TrialStatus> rivals;
  for (const std::int64_t trial : admitted_) {
    TrialStatus status = standings_.status_at(trial, divisor());
    if (is_beyond(standings_.status_of(trial), divisor())) promoted.insert(trial);
    if (!status.scores.empty() || !promoted.contains(trial)) rivals.push_back(std::move(status));
  }
  standings_.sort(rivals);
  std::int64_t places = places_after(std::ssize(rivals));
  for (const TrialStatus& status : rivals) {
    if (!status.scores.empty() && places-- > 0) promoted.insert(status.trial);
    if (!promoted.contains(status.trial)) release_(status.trial);
  }
  work_done_ += static_cast<double>(admitted_.size()) * work_of(rules_, rung_);
  admitted_ = std::move(promoted);
  ++rung_;
  begin_rung();
}

void HalvingScheduler::fill_queue() {
  while (!has_tasks() && divisor() > 1) promote();
}

bool HalvingScheduler::is_waiting(std::int64_t trial) const { return admitted_.contains(trial); }

std::int64_t HalvingScheduler::ended_trials() const {
  const std::int64_t admitted = std::ssize(admitted_);
  const std::int64_t going_on = divisor() > 1 ? std::min(through_, places_after(admitted)) : 0;
  return trials() - admitted + through_ - going_on;
}

double HalvingScheduler::share_done() const {
  double all = work_done_;
  std::int64_t count = std::ssize(admitted_);
  for (std::int64_t rung = rung_; rung < rules_.rungs; ++rung, count = places_after(count))
    all += static_cast<double>(count) * work_of(rules_, rung);
  return (work_done_ + static_cast<double>(through_) * work_of(rules_, rung_)) / all;
}

}  // namespace halay::search
