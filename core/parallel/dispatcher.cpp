#include "core/parallel/dispatcher.h"

#include <algorithm>

namespace halay {

void Dispatcher::on_request(int rank, std::vector<StepResult> results) {
  using enum CentreMessage::Kind;
  requested_[rank] = std::move(results);
  for (const CommitOrder::Turn& turn : order_.request(rank)) {
    for (StepResult& result : requested_[turn.rank]) {
      result.turn = turn;
      results_[result.step] = result;
    }
    while (results_.contains(kept_.end)) ++kept_.end;
    send_(turn.rank, {{.kind = kTurn, .turn = turn}, take_results_for(turn.rank)});
  }
  for (int each = 0; order_.is_over() && each < std::ssize(requested_); ++each)
    send_(each, {{.kind = kOver, .turn = {.number = order_.commits()}}, take_results_for(each)});
}

std::vector<StepResult> Dispatcher::take_results_for(int rank) {
  std::vector<StepResult> results;
  for (std::int64_t& step = unsent_from_[rank]; step < kept_.end; ++step)
    results.push_back(results_.at(step));
  for (const std::int64_t needed = std::ranges::min(unsent_from_); kept_.begin < needed;)
    results_.erase(kept_.begin++);
  return results;
}

}  // namespace halay
