#include "collectives/transport/mpi_runtime.h"

#include <unistd.h>

#include <cstdlib>

#include "collectives/launch_kind.h"
#include "collectives/transport/mpi_network.h"
#include "collectives/transport/mpi_transport.h"
#include "core/base/deadline.h"
#include "core/base/environment.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

bool mpi_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, so an attribute's delete
/// callback runs before MPI shuts down.
void stop_probes_when_mpi_ends() {
  const auto stop = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    stop_all_probes();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop, &key, nullptr), "starting");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "starting");
}

/// Tells `halay run` the status of a rank that fails. The MPI launcher may wait forever for a lost
/// host, or report the status of a peer that it killed.
void report_failure_at_exit() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  // No peer waits for a single rank, and a script that started it may have more to do.
  if (size == 1) return;
  static const pid_t rank = getpid();
  on_exit(
      [](int status, void* /*unused*/) {
        int ended = 0;
        MPI_Finalized(&ended);
        if (status != 0 && ended == 0 && getpid() == rank)
          supervision::report(fmt::format("{}{}", supervision::kFailed, status & 0xFF));
      },
      nullptr);
}

std::string no_answer(Seconds timeout, std::string_view action) {
  return fmt::format("a rank on {} had no answer from the others for {:g} s while {}", host_name(),
                     timeout.count(), action);
}

}  // namespace

bool MpiRuntime::wanted() { return mpi_started() || started_as_rank(); }

std::string MpiRuntime::library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view all = text.data();
  return std::string(all.substr(0, all.find_first_of(",\n")));
}

MpiRuntime::MpiRuntime(Seconds timeout) : timeout_(timeout), started_here_(!mpi_started()) {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0) throw InputError("this process has left its MPI job, and cannot join another");
  const Deadline deadline(timeout, no_answer(timeout, "starting MPI"));
  if (started_here_) prepare_open_mpi();
  int level = MPI_THREAD_SINGLE;
  check_mpi(started_here_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level)
                          : MPI_Query_thread(&level),
            "starting");
  allows_threads_ = level == MPI_THREAD_MULTIPLE;
  if (!started_here_) stop_probes_when_mpi_ends();
  report_failure_at_exit();
}

std::unique_ptr<Transport> MpiRuntime::connect_world() const {
  const Deadline deadline(timeout_, no_answer(timeout_, "connecting"));
  // A duplicate communicator keeps halay's messages apart from the program's own.
  MPI_Comm world = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world), "connecting");
  return std::make_unique<MpiTransport>(world);
}

void MpiRuntime::allreduce(std::span<float> values) {
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT,
                          MPI_SUM, MPI_COMM_WORLD),
            "reducing");
}

void MpiRuntime::finalize() const {
  stop_all_probes();
  if (!started_here_) return;
  const Deadline deadline(timeout_, no_answer(timeout_, "ending MPI"));
  MPI_Finalize();
}

}  // namespace halay::collectives
