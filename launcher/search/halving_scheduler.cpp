#include "launcher/search/halving_scheduler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "halay/base/range.h"

namespace halay::search {
namespace {

using Status = TrialStatus::Status;

void summarize(TrialStatus& status) {
  const std::vector<double>& scores = status.scores;
  const auto count = static_cast<double>(scores.size());
  status.mean = std::accumulate(scores.begin(), scores.end(), 0.0) / count;
  double squares = 0;
  for (const double score : scores) squares += std::pow(score - status.mean, 2);
  status.spread = std::sqrt(squares / std::max(count - 1, 1.0));
}

bool is_beyond(const TrialStatus& status, std::int64_t divisor) {
  return !status.scores.empty() && status.divisor < divisor;
}

}  // namespace

HalvingScheduler::HalvingScheduler(const Rules& rules, std::vector<double> costs,
                                   std::int64_t trials, Journal& journal)
    : rules_(rules), costs_(std::move(costs)), trials_(trials), journal_(journal) {
  for (std::int64_t rung = 1; rung < rules.rungs; ++rung) first_divisor_ *= rules.factor;
  divisor_ = first_divisor_;
  admitted_.assign(costs_.size(), divisor_);
  begin_rung();
}

void HalvingScheduler::begin_rung() {
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial) {
    if (admitted_[trial] != divisor_) continue;
    const TrialStatus so_far = status_of(trial);
    if (so_far.status == Status::kFailed || is_beyond(so_far, divisor_)) continue;
    for (std::int64_t fold = 0; fold < rules_.folds; ++fold) {
      const TaskResult* result = journal_.find({trial, fold, divisor_});
      if (result != nullptr && !result->error.empty()) break;
      if (result == nullptr) queue_.push_back({trial, fold, divisor_});
    }
  }
  std::stable_sort(queue_.begin(), queue_.end(), [&](const FoldTask& left, const FoldTask& right) {
    return costs_[left.trial] > costs_[right.trial];
  });
}

void HalvingScheduler::promote() {
  const std::int64_t next_divisor = divisor_ / rules_.factor;
  // Only this rung's scores count, so that a resume makes the same choice.
  std::vector<TrialStatus> rivals;
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial) {
    if (admitted_[trial] != divisor_) continue;
    TrialStatus status = status_at(trial, divisor_);
    if (is_beyond(status_of(trial), divisor_)) admitted_[trial] = next_divisor;
    if (!status.scores.empty() || admitted_[trial] == divisor_) rivals.push_back(std::move(status));
  }
  sort(rivals);
  std::int64_t places = divide_up(std::ssize(rivals), rules_.factor);
  for (const TrialStatus& status : rivals) {
    if (!status.scores.empty() && places-- > 0) admitted_[status.trial] = next_divisor;
    for (std::int64_t fold = 0; admitted_[status.trial] == divisor_ && fold < rules_.folds; ++fold)
      journal_.drop_state({status.trial, fold, divisor_});
  }
  divisor_ = next_divisor;
  begin_rung();
}

std::optional<FoldTask> HalvingScheduler::next() {
  while (is_over() && divisor_ > 1) promote();
  if (queue_.empty()) return std::nullopt;
  const FoldTask task = queue_.front();
  queue_.pop_front();
  ++running_;
  return task;
}

void HalvingScheduler::finish(const FoldTask& task, const TaskResult& result,
                              const std::string& state) {
  journal_.record(task, result, state);
  journal_.drop_state(before(task));
  --running_;
  if (!result.error.empty())
    std::erase_if(queue_, [&](const FoldTask& other) {
      return other.trial == task.trial && other.fold > task.fold;
    });
}

TrialStatus HalvingScheduler::status_at(std::int64_t trial, std::int64_t divisor) const {
  TrialStatus status{.trial = trial, .divisor = divisor};
  std::vector<double> scores;
  for (std::int64_t fold = 0; fold < rules_.folds; ++fold) {
    const TaskResult* result = journal_.find({trial, fold, divisor});
    if (result == nullptr) return status;
    status.seconds += result->seconds;
    if (!result->error.empty() || std::isnan(result->by(rules_.metric))) {
      status.status = Status::kFailed;
      status.error = result->error.empty()
                         ? fmt::format("its result has no {}", name_of(rules_.metric))
                         : result->error;
      return status;
    }
    scores.push_back(result->by(rules_.metric));
    status.mean_loss += result->loss / static_cast<double>(rules_.folds);
    status.samples += result->samples;
  }
  status.scores = std::move(scores);
  summarize(status);
  return status;
}

TrialStatus HalvingScheduler::status_of(std::int64_t trial) const {
  TrialStatus status{.trial = trial, .divisor = first_divisor_};
  for (const std::int64_t divisor : journal_.divisors_of(trial)) {
    TrialStatus longer = status_at(trial, divisor);
    status.seconds += longer.seconds;
    longer.seconds = status.seconds;
    if (longer.status == Status::kFailed) {
      longer.samples = status.samples;
      return longer;
    }
    if (!longer.scores.empty()) status = std::move(longer);
  }
  if (trial >= std::ssize(admitted_) || admitted_[trial] > divisor_)
    status.status = Status::kStopped;
  if (status.divisor == 1 && !status.scores.empty()) status.status = Status::kFinished;
  return status;
}

void HalvingScheduler::sort(std::vector<TrialStatus>& statuses) const {
  std::stable_sort(statuses.begin(), statuses.end(),
                   [&](const TrialStatus& left, const TrialStatus& right) {
                     if (left.scores.empty() || right.scores.empty())
                       return !left.scores.empty() && right.scores.empty();
                     if (left.divisor != right.divisor) return left.divisor < right.divisor;
                     if (left.mean == right.mean)
                       return rules_.breaks_ties && left.mean_loss < right.mean_loss;
                     return is_better(left.mean, right.mean, rules_.metric);
                   });
}

std::vector<TrialStatus> HalvingScheduler::statuses() const {
  std::vector<TrialStatus> all;
  for (std::int64_t trial = 0; trial < trials_; ++trial) {
    TrialStatus status = status_of(trial);
    const bool has_run = !status.scores.empty() || status.status == Status::kFailed;
    if (has_run || trial < std::ssize(admitted_)) all.push_back(std::move(status));
  }
  sort(all);
  return all;
}

}  // namespace halay::search
