#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "halay/base/range.h"

namespace halay::cpu {

/// While it lives, this thread takes denormal numbers as zero. An idle weight's optimizer state
/// decays into them, and many processors then run ten times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t saved_;
};

/// Sets up this thread for kernels, and restores the program's own settings afterwards.
class ComputeScope {
 public:
  explicit ComputeScope(int threads);
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;
  ~ComputeScope();

 private:
  FlushDenormals flush_;
  int saved_threads_;
};

void run_parallel(std::int64_t items, std::int64_t elements_per_item,
                  const std::function<void(Range)>& body);

/// Calls `body` on disjoint ranges that cover `items`, on the scope's threads. Little work stays
/// on this thread.
template <class Body>
void parallel_for(std::int64_t items, std::int64_t elements_per_item, const Body& body) {
  run_parallel(items, elements_per_item, std::cref(body));  // A reference needs no allocation.
}

/// The scope's threads.
int thread_count();

/// Cuts `items` into `workers` shares, and calls `body(worker, share)` for those that are not
/// empty, side by side. The shares do not depend on which threads turn up, so results repeat.
template <class Body>
void for_each_share(std::int64_t items, std::int64_t workers, const Body& body) {
  parallel_for(workers, INT32_MAX, [&](Range own) {
    for (std::int64_t worker = own.begin; worker < own.end; ++worker) {
      if (const Range share = share_of(items, workers, worker); !share.empty()) body(worker, share);
    }
  });
}

/// Cuts those shares into blocks of at most `block` items, and calls `body(worker, block)` for
/// each. A worker that has done its own helps with the others', so a slow core holds up less. No
/// result may therefore depend on the worker.
template <class Body>
void deal_blocks(std::int64_t items, std::int64_t block, std::int64_t workers, const Body& body) {
  std::vector<std::atomic<std::int64_t>> taken(workers);
  for_each_share(workers, workers, [&](std::int64_t worker, Range /*itself*/) {
    for (std::int64_t turn = 0; turn < workers; ++turn) {
      const std::int64_t owner = (worker + turn) % workers;
      const Range share = share_of(items, workers, owner);
      for (std::int64_t first = 0;
           (first = share.begin + taken[owner].fetch_add(block)) < share.end;)
        body(worker, Range{first, std::min(first + block, share.end)});
    }
  });
}

}  // namespace halay::cpu
