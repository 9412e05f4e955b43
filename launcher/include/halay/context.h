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

  /// Returns the group of all ranks. It takes buffers on the host and on `device`.
  Communicator& world() const { return gpu_world_ ? *gpu_world_ : session_->world(); }
  Device& device() const { return *device_; }
  /// Returns the count of host threads that this rank may keep busy.
  int threads() const { return threads_; }
  /// Returns the physical cores that this rank is bound to, each by its lowest hardware thread.
  const std::vector<int>& cores() const { return cores_; }
  /// Returns a warning if the job's binding leaves cores of this host idle, and otherwise "".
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

}  // namespace halay
