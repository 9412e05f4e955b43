#pragma once

#include <vector>

#include "halay/base/range.h"

namespace halay {

/// A tensor's size, and the range of ops during which it must be kept.
struct Lifetime {
  std::int64_t bytes = 0;
  Range ops;
};

struct MemoryPlan {
  /// Each tensor has one offset, which is aligned as a Buffer is.
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Packs tensors into one arena, where those that are never alive together may share bytes.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors);

}  // namespace halay
