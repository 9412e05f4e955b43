#pragma once

#include <memory>

#include "halay/device/device.h"
#include "halay/job_options.h"
#include "halay/session.h"

namespace halay {

/// A rank's place in its job: the other ranks, and its own device. It outlives whatever uses them.
class Context {
 public:
  /// Binds this rank to its cores, picks its device, and logs each rank's. Collective.
  Context(std::shared_ptr<Session> session, const JobOptions& options);

  int rank() const { return world().rank(); }
  int size() const { return world().size(); }
  int local_rank() const { return session_->local_rank(); }
  int local_size() const { return static_cast<int>(session_->local_ranks().size()); }

  /// All ranks. It takes buffers on the host and on `device`.
  Communicator& world() const { return gpu_world_ ? *gpu_world_ : session_->world(); }
  Device& device() const { return *device_; }
  /// The host threads that this rank may keep busy.
  int threads() const { return threads_; }
  /// The physical cores that it is bound to, each by its lowest hardware thread.
  const std::vector<int>& cores() const { return cores_; }
  /// Internal. What wastes this host's cores, if anything.
  const std::string& core_advice() const { return advice_; }

  /// Every rank calls it last. If one ends without it, the launcher ends the job as failed.
  void close();

 private:
  std::shared_ptr<Session> session_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> gpu_world_;
  int threads_ = 1;
  std::vector<int> cores_;
  std::string advice_;
};

/// Joins the job that started this process, or makes a job of one rank. Collective.
Context init(const JobOptions& options = {});

/// The same, for programs that pass on `main`'s arguments as MPI's do. They are left unread.
inline Context init(int /*argc*/, char** /*argv*/, const JobOptions& options = {}) {
  return init(options);
}

}  // namespace halay
