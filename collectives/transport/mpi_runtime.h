#pragma once

#include <memory>

#include "collectives/transport/transport.h"

namespace halay {

/// MPI from start to end. If the program has started MPI itself, it also ends it itself.
class MpiRuntime {
 public:
  /// Whether an MPI launcher started this process, or the program has started MPI.
  static bool wanted();

  /// Collective.
  MpiRuntime();
  MpiRuntime(const MpiRuntime&) = delete;
  MpiRuntime& operator=(const MpiRuntime&) = delete;
  ~MpiRuntime();

  /// Whether a second thread may call MPI.
  bool allows_threads() const;

  /// The lowest rank that shares memory with this one, which names its host.
  int host_leader() const;

  /// A transport between all ranks, valid until `finalize`. Collective; call it once.
  std::unique_ptr<Transport> connect_world();

  /// Collective.
  void finalize();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halay
