#include "launcher/search/standings.h"

#include <algorithm>
#include <functional>
#include <numeric>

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

}  // namespace

TrialStatus Standings::status_at(std::int64_t trial, std::int64_t divisor) const {
  TrialStatus status{.trial = trial, .divisor = divisor};
  std::vector<double> scores;
  for (std::int64_t run = 0; run < rules_.runs_at(divisor); ++run) {
    const TaskResult* result = journal_.find({trial, run, divisor});
    if (result == nullptr) return status;
    status.seconds += result->seconds;
    if (!result->error.empty() || std::isnan(result->by(rules_.metric))) {
      status.status = Status::kFailed;
      status.error = result->error.empty() ? "its result has no " + rules_.metric : result->error;
      return status;
    }
    scores.push_back(result->by(rules_.metric));
    status.mean_loss += result->loss / static_cast<double>(rules_.runs());
    status.samples += result->samples;
    status.step = result->step;
  }
  status.scores = std::move(scores);
  summarize(status);
  return status;
}

TrialStatus Standings::status_of(std::int64_t trial) const {
  TrialStatus status{.trial = trial, .divisor = rules_.divisor_of(0)};
  for (const auto& [divisor, runs] : journal_.results_of(trial)) {
    TrialStatus longer = status_at(trial, divisor);
    status.seconds += longer.seconds;
    longer.seconds = status.seconds;
    if (longer.status == Status::kFailed) {
      longer.samples = status.samples;
      return longer;
    }
    if (!longer.scores.empty()) status = std::move(longer);
  }
  if (status.divisor == 1 && !status.scores.empty()) status.status = Status::kFinished;
  return status;
}

bool Standings::is_ahead(const TrialStatus& left, const TrialStatus& right) const {
  if (left.scores.empty() || right.scores.empty())
    return !left.scores.empty() && right.scores.empty();
  if (left.divisor != right.divisor) return left.divisor < right.divisor;
  if (left.mean != right.mean) return rules_.is_better(left.mean, right.mean);
  if (rules_.breaks_ties && left.mean_loss != right.mean_loss)
    return left.mean_loss < right.mean_loss;
  return left.trial < right.trial;
}

void Standings::sort(std::vector<TrialStatus>& statuses) const {
  std::ranges::stable_sort(statuses, std::bind_front(&Standings::is_ahead, this));
}

std::optional<std::int64_t> Standings::insert(std::vector<TrialStatus>& best, TrialStatus status,
                                              std::int64_t most) const {
  const auto place =
      std::ranges::upper_bound(best, status, std::bind_front(&Standings::is_ahead, this));
  best.insert(place, std::move(status));
  if (std::ssize(best) <= most) return std::nullopt;
  const std::int64_t last = best.back().trial;
  best.pop_back();
  return last;
}

}  // namespace halay::search
