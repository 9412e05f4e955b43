#pragma once

#include <cstdint>
#include <vector>

#include "collectives/schedule/pipeline.h"

namespace halay::test {

/// What an element holds: the sum, over a set of ranks, of their elements at one index.
struct Symbol {
  std::uint64_t ranks = 0;
  std::int64_t index = 0;

  bool operator==(const Symbol&) const = default;
};

struct SymbolicRank {
  std::vector<Symbol> buffer;
  /// Run one after another.
  std::vector<collectives::Pipeline> pipelines;
  /// The elements that it has sent to each rank.
  std::vector<std::int64_t> sent;
};

/// Runs all ranks' pipelines with one message in flight each way, and no buffering. Throws if they
/// deadlock, if a send and its receive differ in size, or if a sum counts a rank twice or mixes
/// indices.
void run_symbolically(std::vector<SymbolicRank>& ranks);

}  // namespace halay::test
