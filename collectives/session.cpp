#include "halay/session.h"

#include <algorithm>
#include <set>

#include "collectives/engine/engine.h"
#include "collectives/launch_kind.h"
#include "collectives/transport/lone_transport.h"
#include "collectives/transport/mpi_network.h"
#include "collectives/transport/mpi_runtime.h"
#include "core/base/log.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using namespace collectives;  // NOLINT(google-build-using-namespace)

}  // namespace

Session::Session(Seconds timeout) {
  if (MpiRuntime::wanted()) {
    mpi_ = std::make_unique<MpiRuntime>(timeout);
    mark_rank_as_taken();
  }
  std::unique_ptr<Transport> transport =
      mpi_ ? mpi_->connect_world() : std::make_unique<LoneTransport>();
  local_ranks_ = HostTopology(transport->host_ids(), transport->rank()).own_host.ranks;
  if (transport->rank() != 0) log::mute();
  auto engine = std::make_unique<Engine>(
      std::move(transport),
      EngineOptions{.background_thread = mpi_ && mpi_->allows_threads(), .timeout = timeout});
  shares_memory_ = engine->shares_memory();
  world_ = std::move(engine);
  refuse_unconnected_processes(world_->size());
}

Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

std::unique_ptr<Communicator> Session::subgroup(const std::vector<int>& ranks) const {
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (distinct.size() < ranks.size() || !distinct.contains(world_->rank()) ||
      *distinct.begin() < 0 || *distinct.rbegin() >= world_->size())
    throw InputError("a subgroup takes distinct ranks of the job, among them the caller's");
  return dynamic_cast<Engine&>(*world_).subgroup(ranks);
}

int Session::local_rank() const {
  return static_cast<int>(std::find(local_ranks_.begin(), local_ranks_.end(), world_->rank()) -
                          local_ranks_.begin());
}

std::string Session::mpi_library() { return MpiRuntime::library(); }

std::string Session::transport() const {
  if (world_->size() == 1) return "none";
  std::string within = shares_memory_ ? "shared memory" : "MPI's messages";
  if (std::ssize(local_ranks_) == world_->size()) return within;
  return local_ranks_.size() == 1 ? network_name() : within + " and " + network_name();
}

std::string Session::network_advice() const {
  return std::ssize(local_ranks_) == world_->size() ? "" : unused_network_advice();
}

void Session::mpi_allreduce(std::span<float> values) const {
  if (mpi_) MpiRuntime::allreduce(values);
}

void Session::close() {
  if (!mpi_) return;
  // MPI_Finalize would wait forever for a lost rank, whereas this barrier has a timeout.
  world_->barrier();
  mpi_->finalize();
  mpi_.reset();
}

}  // namespace halay
