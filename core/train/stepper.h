#pragma once

#include <functional>

#include "halay/parallel/distributed_optimizer.h"

namespace halay {

/// Throws unless the loss is finite. All ranks hold the same score, so all of them stop together.
void require_finite(const Score& score, std::string_view kind, std::int64_t step);

/// Takes training steps and reports each one once, in order. A GPU's reports come a little late,
/// so that the host has queued the next steps before it waits for one.
class Stepper {
 public:
  /// Gets a step, its score, and the time since the previous report.
  using Report = std::function<void(std::int64_t, const Score&, Seconds)>;

  Stepper(Model& model, DistributedOptimizer& optimizer, Report report)
      : model_(model),
        optimizer_(optimizer),
        report_(std::move(report)),
        reported_(optimizer.steps()) {}

  /// Collective.
  void step(const Batch& batch) {
    model_.forward_backward(batch);
    optimizer_.step();
    report_through(optimizer_.steps() - optimizer_.lag());
  }

  /// Reports all that is outstanding, then runs `task`, whose time no step is charged with.
  void pause(const std::function<void()>& task = [] {}) {
    report_through(optimizer_.steps());
    task();
    clock_.restart();
  }

 private:
  void report_through(std::int64_t step) {
    while (reported_ < step) {
      const Score score = optimizer_.score(++reported_);
      report_(reported_, score, clock_.restart());
    }
  }

  Model& model_;
  DistributedOptimizer& optimizer_;
  Report report_;
  std::int64_t reported_;
  Stopwatch clock_;
};

}  // namespace halay
