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

}  // namespace

Tournament::Tournament(const Rules& rules, std::vector<double> costs, Journal& journal)
    : rules_(rules), costs_(std::move(costs)), journal_(journal) {
  for (std::int64_t rung = 1; rung < rules.rungs; ++rung) first_divisor_ *= rules.factor;
  divisor_ = first_divisor_;
  admitted_.assign(costs_.size(), divisor_);
  begin_rung();
}

void Tournament::begin_rung() {
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial) {
    for (std::int64_t fold = 0; admitted_[trial] == divisor_ && fold < rules_.folds; ++fold) {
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
  std::int64_t places =
      divide_up(std::count(admitted_.begin(), admitted_.end(), divisor_), rules_.factor);
  const std::int64_t next_divisor = divisor_ / rules_.factor;
  for (const Standing& standing : standings()) {
    if (admitted_[standing.trial] != divisor_) continue;
    if (standing.status != Status::kFailed && places-- > 0) {
      admitted_[standing.trial] = next_divisor;
      continue;
    }
    for (std::int64_t fold = 0; fold < rules_.folds; ++fold)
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

Standing Tournament::standing_of(std::int64_t trial) const {
  Standing standing{.trial = trial, .divisor = first_divisor_};
  for (std::int64_t divisor = first_divisor_; divisor >= admitted_[trial];
       divisor /= rules_.factor) {
    std::vector<double> scores;
    std::int64_t samples = 0;
    for (std::int64_t fold = 0; fold < rules_.folds; ++fold) {
      const UnitResult* result = journal_.find({trial, fold, divisor});
      if (result == nullptr) return standing;
      standing.seconds += result->seconds;
      if (!result->error.empty())
        return {.trial = trial,
                .status = Status::kFailed,
                .divisor = divisor,
                .samples = standing.samples,
                .seconds = standing.seconds,
                .error = result->error};
      scores.push_back(rules_.metric == Metric::kLoss ? result->loss : result->accuracy);
      samples += result->samples;
    }
    standing.divisor = divisor;
    standing.scores = std::move(scores);
    standing.samples = samples;
    summarize(standing);
  }
  if (standing.divisor == 1) standing.status = Status::kFinished;
  if (admitted_[trial] > divisor_) standing.status = Status::kStopped;
  return standing;
}

std::vector<Standing> Tournament::standings() const {
  std::vector<Standing> all;
  all.reserve(admitted_.size());
  for (std::int64_t trial = 0; trial < std::ssize(admitted_); ++trial)
    all.push_back(standing_of(trial));
  std::stable_sort(all.begin(), all.end(), [&](const Standing& left, const Standing& right) {
    if (left.scores.empty() || right.scores.empty())
      return !left.scores.empty() && right.scores.empty();
    if (left.divisor != right.divisor) return left.divisor < right.divisor;
    return is_better(left.mean, right.mean, rules_.metric);
  });
  return all;
}

}  // namespace halay::cli
