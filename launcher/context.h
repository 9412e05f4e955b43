#pragma once

#include <memory>

#include "collectives/session.h"
#include "core/device/device.h"

namespace halay {

enum class DeviceKind : std::uint8_t { kAuto, kCpu, kCuda };

struct JobOptions {
  DeviceKind device = DeviceKind::kAuto;
  /// For the CPU. With 0: OMP_NUM_THREADS if set, or else this rank's fair share of its cores.
  int threads = 0;
  /// How long a collective may stand still before the job fails.
  Seconds timeout = Communicator::kDefaultTimeout;
};

/// A rank's place in its job: the other ranks, and its own device. It outlives whatever uses them.
class Context {
 public:
  /// Picks this rank's device and logs each rank's. Collective.
  Context(std::shared_ptr<Session> session, const JobOptions& options);

  int rank() const { return world().rank(); }
  int size() const { return world().size(); }
  int local_rank() const { return session_->local_rank(); }
  int local_size() const { return static_cast<int>(session_->local_ranks().size()); }

  Communicator& world() const { return session_->world(); }
  Device& device() const { return *device_; }

  /// Every rank calls it last. If one ends without it, the launcher ends the job as failed.
  void close() { session_->close(); }

 private:
  std::shared_ptr<Session> session_;
  std::unique_ptr<Device> device_;
};

/// Joins the job that started this process, or makes a job of one rank. Collective.
Context init(const JobOptions& options = {});

/// The same, for programs that pass on `main`'s arguments as MPI's do. They are left unread.
inline Context init(int /*argc*/, char** /*argv*/, const JobOptions& options = {}) {
  return init(options);
}

}  // namespace halay
