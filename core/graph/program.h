#pragma once

#include <array>
#include <optional>

#include "core/graph/backward_listener.h"
#include "core/graph/parameter_store.h"
#include "core/graph/plan.h"

namespace halay {

/// A plan compiled for one device.
class Program {
 public:
  /// The start of each arena in the order of `Arena`, and then of each tensor of the batch.
  using Bases = std::vector<std::byte*>;

  /// The device and the parameters outlive the program.
  Program(Plan plan, Device& device, ParameterStore& parameters, const ModelOptions& options);

  std::int64_t activation_bytes() const { return plan_.activation_bytes; }
  std::int64_t cache_bytes() const { return plan_.cache_bytes; }

  /// Queues every step, with `frame`'s slots filled in from `bases`. `listener` may be null. A rank
  /// without samples passes no frame. It then runs no kernel, but still joins every collective.
  void run(const Bases& bases, std::optional<Frame> frame, BackwardListener* listener);

  /// Returns where the latest run left the last layer's output. The view is empty if the pass kept
  /// none.
  BufferView output() const {
    return plan_.output.present() ? view_of(plan_.output) : BufferView();
  }

 private:
  BufferView view_of(const ops::Operand& operand) const {
    return {addresses_[operand.slot], operand.elements(), operand.type, device_.memory()};
  }

  void exchange(const Plan::Exchange& step, bool has_samples, BackwardListener* listener) const;

  Plan plan_;
  Device& device_;
  ParameterStore& parameters_;
  /// The ranks that hold a split model, or null.
  Communicator* parts_;
  /// There is one for each step. That of an exchange is empty.
  std::vector<Kernel> kernels_;
  /// The first element of the weights that each step reads.
  std::vector<std::int64_t> first_weights_;
  /// The first step that names the gradient arena.
  std::size_t first_gradient_step_ = SIZE_MAX;
  std::vector<std::byte*> addresses_;
};

}  // namespace halay
