#pragma once

#include <array>
#include <optional>

#include "core/graph/backward_listener.h"
#include "core/graph/plan.h"
#include "halay/comm/communicator.h"

namespace halay {

/// A plan compiled for one device.
class Program {
 public:
  /// The start of each arena in the order of `Arena`, and then of each tensor of the batch.
  using Bases = std::vector<std::byte*>;

  /// `parts` are the ranks that hold a split model, or null.
  Program(Plan plan, Device& device, Communicator* parts);

  std::int64_t activation_bytes() const { return plan_.activation_bytes; }
  std::int64_t cache_bytes() const { return plan_.cache_bytes; }

  /// Queues every step, with `frame`'s slots filled in from `bases`. `listener` may be null; it
  /// hears of gradients only in a batch's `last` pass. A rank without samples passes no frame. It
  /// then runs no kernel, but still calls the listener, so that it joins every collective.
  void run(const Bases& bases, std::optional<Frame> frame, BackwardListener* listener, bool last);

  /// Returns where the latest run left the last layer's output. The view is empty if the pass kept
  /// none.
  BufferView output() const {
    return plan_.output.present() ? view_of(plan_.output, DataType::kFloat32) : BufferView();
  }

 private:
  BufferView view_of(const ops::Operand& operand, DataType type) const {
    return {addresses_[operand.slot], operand.elements(), type, device_.memory()};
  }

  void exchange(const Plan::Exchange& step, bool has_samples, BackwardListener* listener) const;

  Plan plan_;
  Device& device_;
  Communicator* parts_;
  /// There is one for each step. That of an exchange is empty.
  std::vector<Kernel> kernels_;
  std::vector<std::byte*> addresses_;
};

}  // namespace halay
