#pragma once

#include <cstdint>
#include <vector>

#include "halay/base/range.h"

namespace halay {

/// Deals out the steps of one round of asynchronous training in windows, and numbers the ranks'
/// commits. It does not communicate.
class CommitOrder {
 public:
  struct Turn {
    int rank = 0;
    /// Commits count from 1, and every shard of the centre applies them in this order.
    std::int64_t number = 0;
    std::int64_t staleness = 0;
    /// This is empty if the rank has no more to do in this round.
    Range next_window;
  };

  /// Gives each rank its first window. With more ranks than `max_staleness` + 1, one of them would
  /// exceed the bound in any order, so the others get none.
  CommitOrder(Range steps, std::int64_t window, int ranks, std::int64_t max_staleness);

  Range window_of(int rank) const { return workers_[rank].window; }

  /// Notes that `rank` has finished its window, and returns the commits that may now go ahead. A
  /// commit waits while it would push another rank's past the bound.
  std::vector<Turn> request(int rank);

  /// Deals out no more windows.
  void close() { steps_.end = steps_.begin; }

  /// Returns whether every window that was dealt out has had its turn.
  bool is_over() const { return working_.empty(); }
  std::int64_t commits() const { return commits_; }

 private:
  struct Worker {
    Range window;
    /// The count of commits in the centre that the rank has pulled.
    std::int64_t pulled = 0;
    bool is_ready = false;
  };

  void deal(int rank);

  /// The steps that have not been dealt out.
  Range steps_;
  std::int64_t window_;
  std::int64_t max_staleness_;
  std::vector<Worker> workers_;
  /// The ranks that have a window. The one with the oldest pull comes first.
  std::vector<int> working_;
  std::int64_t commits_ = 0;
};

}  // namespace halay
