#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "halay/base/range.h"

namespace halay {

/// The state after one step, as a rank can read it when the other ranks no longer answer.
struct WholeStep {
  struct Arena {
    /// This is `StateArena::name`.
    std::string name;
    std::int64_t elements = 0;
    /// Copies a range of the arena to the host. Throws Error if the state has changed meanwhile.
    std::function<void(Range, std::span<float>)> read;
  };

  std::int64_t step = 0;
  /// Whatever these leave out is read from the model and the optimizer, as for any checkpoint.
  std::vector<Arena> arenas;
};

}  // namespace halay
