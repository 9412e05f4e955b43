#include "collectives/transport/mpi_runtime.h"

#include "collectives/transport/mpi_transport.h"
#include "core/base/environment.h"
#include "core/base/errors.h"

namespace halay {
namespace {

bool mpi_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

int find_host_leader(MPI_Comm world) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(world, &rank), "finding this rank");
  MPI_Comm host = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host),
            "grouping ranks by host");
  check_mpi(MPI_Bcast(&rank, 1, MPI_INT, 0, host), "grouping ranks by host");
  MPI_Comm_free(&host);
  return rank;
}

}  // namespace

struct MpiRuntime::State {
  bool started_here = false;
  int thread_level = MPI_THREAD_SINGLE;
  int host_leader = 0;
  MPI_Comm world = MPI_COMM_NULL;
};

bool MpiRuntime::wanted() {
  return mpi_started() || environment_text("OMPI_COMM_WORLD_SIZE") ||
         environment_text("PMIX_RANK") || environment_text("PMI_RANK");
}

MpiRuntime::MpiRuntime() : state_(std::make_unique<State>()) {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0) throw InputError("this process has left its MPI job, and cannot join another");

  state_->started_here = !mpi_started();
  if (state_->started_here) {
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &state_->thread_level),
              "starting");
  } else {
    check_mpi(MPI_Query_thread(&state_->thread_level), "starting");
  }
  // A private copy keeps our messages apart from the program's own.
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &state_->world), "starting");
  check_mpi(MPI_Comm_set_errhandler(state_->world, MPI_ERRORS_RETURN), "starting");
  state_->host_leader = find_host_leader(state_->world);
}

MpiRuntime::~MpiRuntime() = default;

bool MpiRuntime::allows_threads() const { return state_->thread_level == MPI_THREAD_MULTIPLE; }

int MpiRuntime::host_leader() const { return state_->host_leader; }

std::unique_ptr<Transport> MpiRuntime::connect_world() {
  return std::make_unique<MpiTransport>(state_->world);
}

void MpiRuntime::finalize() {
  check_mpi(MPI_Comm_free(&state_->world), "closing");
  if (state_->started_here) MPI_Finalize();
}

}  // namespace halay
