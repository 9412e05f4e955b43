#pragma once

#include <memory>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

namespace collectives {
class MpiRuntime;
}

/// This process's membership of a job. Under mpirun or srun it joins the other ranks. Otherwise
/// it is a job of one rank, and MPI is never started.
class Session {
 public:
  /// Collective. `timeout` is the longest wait for a silent rank, from now on.
  explicit Session(Seconds timeout = Communicator::kDefaultTimeout);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  /// Runs no collective. A process that ends without `close` makes its launcher end the job.
  ~Session();

  /// All ranks, for host memory.
  Communicator& world() const { return *world_; }

  /// The ranks on this host, ascending.
  const std::vector<int>& local_ranks() const { return local_ranks_; }
  /// This rank's place among them.
  int local_rank() const;

  /// The name and version of the MPI that halay runs on.
  static std::string mpi_library();

  /// How this rank's data reaches the others, such as "shared memory and TCP".
  std::string transport() const;
  /// Internal. Empty unless this host has a faster network than the one in use.
  std::string network_advice() const;

  /// Internal. MPI's own sum over all ranks, as a baseline. Collective.
  void mpi_allreduce(std::span<float> values) const;

  /// Waits for all ranks, then leaves the job. No collective may follow.
  void close();

 private:
  std::unique_ptr<collectives::MpiRuntime> mpi_;
  std::unique_ptr<Communicator> world_;
  std::vector<int> local_ranks_;
  bool shares_memory_ = false;
};

}  // namespace halay
