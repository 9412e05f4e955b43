#include "core/parallel/commit_order.h"

namespace halay {

CommitOrder::CommitOrder(Range steps, std::int64_t window, int ranks, std::int64_t max_staleness)
    : steps_(steps), window_(window), max_staleness_(max_staleness), workers_(ranks) {
  for (int rank = 0; rank < ranks && rank <= max_staleness; ++rank) deal(rank);
}

void CommitOrder::deal(int rank) {
  const Range window{steps_.begin, steps_.begin + std::min(window_, steps_.size())};
  steps_.begin = window.end;
  workers_[rank] = {window, commits_};
  if (!window.empty()) working_.push_back(rank);
}

std::vector<CommitOrder::Turn> CommitOrder::request(int rank) {
  workers_[rank].is_ready = true;
  std::vector<Turn> turns;
  for (std::int64_t place = 0; place < std::ssize(working_); ++place) {
    const int next = working_[place];
    const std::int64_t staleness = commits_ - workers_[next].pulled;
    if (workers_[next].is_ready) {
      working_.erase(working_.begin() + place);
      ++commits_;
      deal(next);
      turns.push_back({next, commits_, staleness, window_of(next)});
      place = -1;
    } else if (staleness + place >= max_staleness_) {
      // At best, this rank follows those before it. No later one may go first as well.
      break;
    }
  }
  return turns;
}

}  // namespace halay
