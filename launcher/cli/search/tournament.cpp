#include "launcher/cli/search/tournament.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "halay/base/range.h"

namespace halay::cli {
namespace {

using Status = Standing::Status;

void summarize(Standing& standing) {
  const std::vector<double>& scores = standing.scores;
  const auto count = static_cast<double>(scores.size());
  standing.mean = std::accumulate(scores.begin(), scores.end(), 0.0) / count;
  double squares = 0;
  for (const double score : scores) squares += std::pow(score - standing.mean, 2);
  standing.spread = std::sqrt(squares / std::max(count - 1, 1.0));
}

bool is_beyond(const Standing& standing, std::int64_t divisor) {
  return !standing.scores.empty() && standing.divisor < divisor;
}

}  // namespace

Tournament::Tournament(const Rules& rules, std::vector<double> costs, std::int64_t trials,
                       Journal& journal)
    : rules_(rules), costs_(std::move(costs)), trials_(trials), journal_(journal) {
  for (std::int64_t rung = 1; rung < rules.rungs; ++rung) first_divisor_ *= rules.factor;
  divisor_ = first_divisor_;
  admitted_.assign(costs_.size(), divisor_);
  begin_rung();
}

void Tournament::begin_rung() {
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial) {
    if (admitted_[trial] != divisor_) continue;
    const Standing so_far = standing_of(trial);
    if (so_far.status == Status::kFailed || is_beyond(so_far, divisor_)) continue;
    for (std::int64_t fold = 0; fold < rules_.folds; ++fold) {
      const UnitResult* result = journal_.find({trial, fold, divisor_});
      if (result != nullptr && !result->error.empty()) break;
      if (result == nullptr) queue_.push_back({trial, fold, divisor_});
    }
  }
  std::stable_sort(queue_.begin(), queue_.end(), [&](const Unit& left, const Unit& right) {
    return costs_[left.trial] > costs_[right.trial];
  });
}

void Tournament::promote() {
  const std::int64_t next_divisor = divisor_ / rules_.factor;
  // By this rung's scores alone, so that a resume makes the same choice.
  std::vector<Standing> rivals;
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial) {
    if (admitted_[trial] != divisor_) continue;
    Standing standing = standing_at(trial, divisor_);
    if (is_beyond(standing_of(trial), divisor_)) admitted_[trial] = next_divisor;
    if (!standing.scores.empty() || admitted_[trial] == divisor_)
      rivals.push_back(std::move(standing));
  }
  sort(rivals);
  std::int64_t places = divide_up(std::ssize(rivals), rules_.factor);
  for (const Standing& standing : rivals) {
    if (!standing.scores.empty() && places-- > 0) admitted_[standing.trial] = next_divisor;
    for (std::int64_t fold = 0; admitted_[standing.trial] == divisor_ && fold < rules_.folds;
         ++fold)
      journal_.drop_state({standing.trial, fold, divisor_});
  }
  divisor_ = next_divisor;
  begin_rung();
}

std::optional<Unit> Tournament::next() {
  while (is_over() && divisor_ > 1) promote();
  if (queue_.empty()) return std::nullopt;
  const Unit unit = queue_.front();
  queue_.pop_front();
  ++running_;
  return unit;
}

void Tournament::finish(const Unit& unit, const UnitResult& result, const std::string& state) {
  journal_.record(unit, result, state);
  journal_.drop_state(before(unit));
  --running_;
  if (!result.error.empty())
    std::erase_if(queue_, [&](const Unit& other) {
      return other.trial == unit.trial && other.fold > unit.fold;
    });
}

Standing Tournament::standing_at(std::int64_t trial, std::int64_t divisor) const {
  Standing standing{.trial = trial, .divisor = divisor};
  std::vector<double> scores;
  for (std::int64_t fold = 0; fold < rules_.folds; ++fold) {
    const UnitResult* result = journal_.find({trial, fold, divisor});
    if (result == nullptr) return standing;
    standing.seconds += result->seconds;
    if (!result->error.empty()) {
      standing.status = Status::kFailed;
      standing.error = result->error;
      return standing;
    }
    scores.push_back(rules_.metric == Metric::kLoss ? result->loss : result->accuracy);
    standing.mean_loss += result->loss / static_cast<double>(rules_.folds);
    standing.samples += result->samples;
  }
  standing.scores = std::move(scores);
  summarize(standing);
  return standing;
}

Standing Tournament::standing_of(std::int64_t trial) const {
  Standing standing{.trial = trial, .divisor = first_divisor_};
  for (const std::int64_t divisor : journal_.divisors_of(trial)) {
    Standing longer = standing_at(trial, divisor);
    standing.seconds += longer.seconds;
    longer.seconds = standing.seconds;
    if (longer.status == Status::kFailed) {
      longer.samples = standing.samples;
      return longer;
    }
    if (!longer.scores.empty()) standing = std::move(longer);
  }
  if (trial >= std::ssize(admitted_) || admitted_[trial] > divisor_)
    standing.status = Status::kStopped;
  if (standing.divisor == 1 && !standing.scores.empty()) standing.status = Status::kFinished;
  return standing;
}

void Tournament::sort(std::vector<Standing>& standings) const {
  std::stable_sort(standings.begin(), standings.end(),
                   [&](const Standing& left, const Standing& right) {
                     if (left.scores.empty() || right.scores.empty())
                       return !left.scores.empty() && right.scores.empty();
                     if (left.divisor != right.divisor) return left.divisor < right.divisor;
                     if (left.mean == right.mean)
                       return rules_.breaks_ties && left.mean_loss < right.mean_loss;
                     return is_better(left.mean, right.mean, rules_.metric);
                   });
}

std::vector<Standing> Tournament::standings() const {
  std::vector<Standing> all;
  for (std::int64_t trial = 0; trial < trials_; ++trial) {
    Standing standing = standing_of(trial);
    const bool has_run = !standing.scores.empty() || standing.status == Status::kFailed;
    if (has_run || trial < std::ssize(admitted_)) all.push_back(std::move(standing));
  }
  sort(all);
  return all;
}

}  // namespace halay::cli
