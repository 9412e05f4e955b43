#pragma once

#include <cstdint>
#include <vector>

#include "collectives/schedule/pipeline.h"

namespace halay::test {

/// The symbolic value of an element: the sum of the elements at `index` on the ranks in the bit
/// mask `ranks`.
struct Symbol {
  std::uint64_t ranks = 0;
  std::int64_t index = 0;

  bool operator==(const Symbol&) const = default;
};

struct SymbolicRank {
  std::vector<Symbol> buffer;
  /// The rank runs these pipelines in order.
  std::vector<collectives::Pipeline> pipelines;
  /// The number of elements that this rank has sent to each rank.
  std::vector<std::int64_t> sent;
};

/// Runs all ranks' pipelines with one message in flight each way, and no buffering. Throws if they
/// deadlock, if a send and its receive differ in size, or if a sum counts a rank twice or mixes
/// indices.
void run_symbolically(std::vector<SymbolicRank>& ranks);

}  // namespace halay::test
