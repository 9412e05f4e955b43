#pragma once

#include <memory>

#include "collectives/transport/transport.h"

namespace halay::collectives {

/// Initialises and finalises MPI. A program that has initialised MPI itself must also finalise it.
class MpiRuntime {
 public:
  /// Whether an MPI launcher started this process, or the program has started MPI.
  static bool wanted();

  /// Returns the library's name and version, such as "Open MPI v4.1.4". MPI need not have started.
  static std::string library();

  /// Collective.
  explicit MpiRuntime(Seconds timeout);

  /// Whether a second thread may call MPI.
  bool allows_threads() const { return allows_threads_; }

  /// Returns a transport between all ranks, which is valid until `finalize`. Collective.
  std::unique_ptr<Transport> connect_world() const;

  /// Sums in place over all ranks with MPI_Allreduce, as the baseline of the benchmark.
  static void allreduce(std::span<float> values);

  /// Collective.
  void finalize() const;

 private:
  Seconds timeout_;
  bool started_here_ = false;
  bool allows_threads_ = false;
};

}  // namespace halay::collectives
