#pragma once

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>
#include <vector>

#include "halay/base/range.h"

namespace halay::cpu {

/// Makes this thread treat denormal numbers as zero while the object lives. The optimizer state of
/// a weight that gets no gradient decays into denormals, and many processors then run ten times
/// slower.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t saved_;
};

/// Sets this thread's OpenMP thread count and denormal mode for kernels. The destructor restores
/// the program's own settings.
class ComputeScope {
 public:
  /// With `any_threads`, the kernels that are compiled meanwhile must give the same bits with any
  /// thread count.
  explicit ComputeScope(int threads, bool any_threads = false);
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;
  ~ComputeScope();

 private:
  FlushDenormals flush_;
  int saved_threads_;
  bool saved_any_threads_;
};

/// Keeps signal handlers off the ComputeScope's threads while the object lives. A signal goes to
/// another thread, or waits for the destructor. OpenMP's workers keep their signals blocked.
class BlockSignals {
 public:
  BlockSignals();
  BlockSignals(const BlockSignals&) = delete;
  BlockSignals& operator=(const BlockSignals&) = delete;
  ~BlockSignals();

 private:
  sigset_t saved_{};
};

void run_parallel(std::int64_t items, std::int64_t elements_per_item,
                  const std::function<void(Range)>& body);

/// Calls `body` on disjoint ranges that cover `items`, using the ComputeScope's threads. A small
/// amount of work runs on the calling thread alone.
template <class Body>
void parallel_for(std::int64_t items, std::int64_t elements_per_item, const Body& body) {
  // std::cref keeps std::function from allocating.
  run_parallel(items, elements_per_item, std::cref(body));
}

/// Returns the thread count of the current ComputeScope.
int thread_count();

/// Returns whether the current ComputeScope asks for bits that do not depend on the thread count.
bool is_for_any_threads();

/// Returns into how many partial sums of `elements` each a long sum is cut. That is one for each
/// thread, or a count that the size alone decides if the bits must not depend on the threads.
std::int64_t partial_sum_count(std::int64_t elements);

/// Cuts `items` into `workers` shares, and calls `body(worker, share)` in parallel for each share
/// that is not empty. The shares do not depend on how many threads OpenMP provides, so results are
/// reproducible.
template <class Body>
void for_each_share(std::int64_t items, std::int64_t workers, const Body& body) {
  parallel_for(workers, INT32_MAX, [&](Range own) {
    for (std::int64_t worker = own.begin; worker < own.end; ++worker) {
      if (const Range share = share_of(items, workers, worker); !share.empty()) body(worker, share);
    }
  });
}

/// Cuts each worker's share into blocks of at most `block` items, and calls `body(worker, block)`
/// for each. A worker that finishes its own blocks steals those of the others, so a slow core
/// causes less delay. Results must therefore not depend on which worker runs a block.
template <class Body>
void for_each_block_stealing(std::int64_t items, std::int64_t block, std::int64_t workers,
                             const Body& body) {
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
