#pragma once

#include <memory>

#include "collectives/transport/transport.h"

namespace halay::collectives {

/// MPI from start to end. If the program has started MPI itself, it also ends it itself.
class MpiRuntime {
 public:
  /// Whether an MPI launcher started this process, or the program has started MPI.
  static bool wanted();

  /// "Open MPI v4.1.4". MPI need not have been started.
  static std::string library();

  /// Collective.
  explicit MpiRuntime(Seconds timeout);

  /// Whether a second thread may call MPI.
  bool allows_threads() const { return allows_threads_; }

  /// A transport between all ranks, valid until `finalize`. Collective.
  std::unique_ptr<Transport> connect_world() const;

  /// MPI's own sum over all ranks, in place: the baseline of the benchmark.
  static void allreduce(std::span<float> values);

  /// Collective.
  void finalize() const;

 private:
  Seconds timeout_;
  bool started_here_ = false;
  bool allows_threads_ = false;
};

}  // namespace halay::collectives
