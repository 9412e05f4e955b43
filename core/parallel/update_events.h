#pragma once

#include <array>
#include <memory>

#include "core/device/gpu.h"
#include "core/parallel/strategy.h"

namespace halay {

/// Tracks which of its queued updates a GPU has applied, since the host runs steps ahead of it.
class UpdateEvents {
 public:
  /// The GPU outlives this object.
  explicit UpdateEvents(Gpu& gpu);

  /// Call the first after the step's last collective, and the second after its update.
  void record_start();
  void record_end(std::int64_t step);

  /// Returns the last of `steps` whose collectives have finished, with readers of `state`, which
  /// must all be replicated. The compute queue is stuck behind the next step's, or is idle.
  WholeStep last_whole_step(std::int64_t steps, const std::vector<StateArena>& state) const;

 private:
  struct Update {
    std::unique_ptr<Event> started;
    std::unique_ptr<Event> ended;
    std::int64_t step = 0;
  };

  Gpu& gpu_;
  /// The oldest update comes first.
  std::array<Update, DistributedOptimizer::kKeptScores> updates_;
};

}  // namespace halay
