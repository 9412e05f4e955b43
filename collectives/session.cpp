#include "halay/session.h"

#include <algorithm>

#include "collectives/engine/engine.h"
#include "collectives/transport/lone_transport.h"
#include "collectives/transport/mpi_runtime.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using namespace collectives;  // NOLINT(google-build-using-namespace)

/// Tasks that cannot find each other would each train alone, and all write one run folder.
void refuse_scattered_tasks() {
  const std::int64_t srun_tasks = environment_integer("SLURM_STEP_NUM_TASKS").value_or(1);
  const std::int64_t pmi_tasks = environment_integer("PMI_SIZE").value_or(1);
  if (srun_tasks <= 1 && pmi_tasks <= 1) return;
  throw InputError(fmt::format(
      "{} tasks were started, but each is alone in its MPI job: use `srun --mpi=pmix`, or the "
      "mpirun of the MPI that halay was built with",
      std::max(srun_tasks, pmi_tasks)));
}

}  // namespace

Session::Session(Seconds timeout) {
  if (MpiRuntime::wanted()) mpi_ = std::make_unique<MpiRuntime>(timeout);
  std::unique_ptr<Transport> transport =
      mpi_ ? mpi_->connect_world() : std::make_unique<LoneTransport>();
  local_ranks_ = Layout(transport->host_ids(), transport->rank()).own_host.ranks;
  if (transport->rank() != 0) log::mute();
  world_ = std::make_unique<Engine>(
      std::move(transport),
      EngineOptions{.background_thread = mpi_ && mpi_->allows_threads(), .timeout = timeout});
  const bool under_mpirun = environment_text("OMPI_COMM_WORLD_SIZE").has_value();
  if (world_->size() == 1 && !under_mpirun) refuse_scattered_tasks();
}

Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

int Session::local_rank() const {
  return static_cast<int>(std::find(local_ranks_.begin(), local_ranks_.end(), world_->rank()) -
                          local_ranks_.begin());
}

std::string Session::mpi_library() { return MpiRuntime::library(); }

void Session::mpi_allreduce(std::span<float> values) const {
  if (mpi_) MpiRuntime::allreduce(values);
}

void Session::close() {
  if (!mpi_) return;
  // MPI_Finalize would wait for a lost rank for ever; this barrier has a deadline.
  world_->barrier();
  mpi_->finalize();
  mpi_.reset();
}

}  // namespace halay
