#pragma once

#include <array>

#include "core/graph/plan.h"

namespace halay {

/// Hears about a training pass, on the thread that runs it.
class BackwardListener {
 public:
  virtual ~BackwardListener() = default;
  /// The gradients and totals are about to be overwritten, for a global batch of this size.
  virtual void on_start(std::int64_t samples) = 0;
  /// The work queued so far leaves the totals and the first `elements` gradients final.
  virtual void on_gradients_ready(std::int64_t elements) = 0;
};

/// A plan compiled for one device.
class Program {
 public:
  /// The start of each arena, by `Arena`.
  using Bases = std::array<std::byte*, kArenaCount>;

  Program(Plan plan, Device& device);

  std::int64_t activation_bytes() const { return plan_.activation_bytes; }

  /// Queues every op, with `frame`'s slots filled in from `bases`. `listener` may be null.
  void run(const Bases& bases, Frame frame, BackwardListener* listener);

 private:
  Plan plan_;
  std::vector<Kernel> kernels_;
  std::vector<std::byte*> addresses_;
};

}  // namespace halay
