#pragma once

#include <memory>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

namespace collectives {
class MpiRuntime;
}

/// Connects this process to its job. Under mpirun or srun it joins the other ranks. Otherwise the
/// job has one rank, and MPI is never started.
class Session {
 public:
  /// `timeout` is the longest wait for a silent rank, both here and in later collectives.
  /// Collective.
  explicit Session(Seconds timeout = Communicator::kDefaultTimeout);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  /// Runs no collective. A process that ends without `close` makes its launcher end the job.
  ~Session();

  /// Returns the communicator of all ranks. It works on host memory.
  Communicator& world() const { return *world_; }

  /// Returns a group of these ranks of the world, in this order. Unlike `Communicator::split`, only
  /// they call it. The session must outlive the group.
  std::unique_ptr<Communicator> subgroup(const std::vector<int>& ranks) const;

  /// Returns the ranks on this host, in ascending order.
  const std::vector<int>& local_ranks() const { return local_ranks_; }
  /// Returns this rank's index in `local_ranks`.
  int local_rank() const;

  /// Returns the name and version of the MPI library that halay runs on.
  static std::string mpi_library();

  /// Describes how this rank's data reaches the others, such as "shared memory and TCP".
  std::string transport() const;
  /// Returns advice if this host has a faster network than the one that MPI uses, and otherwise "".
  /// halay logs it at start-up and in `halay doctor`.
  std::string network_advice() const;

  /// Sums over all ranks with MPI_Allreduce. `halay bench allreduce` uses it as its baseline.
  /// Collective.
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
