#include "collectives/transport/mpi_runtime.h"

#include <cstdlib>

#include "collectives/transport/mpi_transport.h"
#include "core/base/deadline.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

bool mpi_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
void stop_notes_when_mpi_ends() {
  const auto stop = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    stop_all_notes();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop, &key, nullptr), "starting");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "starting");
}

std::string no_answer(Seconds timeout, std::string_view action) {
  return fmt::format("a rank on {} had no answer from the others for {:g} s while {}", host_name(),
                     timeout.count(), action);
}

}  // namespace

bool MpiRuntime::wanted() {
  return mpi_started() || environment_text("OMPI_COMM_WORLD_SIZE") ||
         environment_text("PMIX_RANK") || environment_text("PMI_RANK");
}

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
  // UCX has no part in a shared window, but when asked for one it starts up and may print errors.
  if (started_here_) setenv("OMPI_MCA_osc", "^ucx", 0);
  int level = MPI_THREAD_SINGLE;
  check_mpi(started_here_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level)
                          : MPI_Query_thread(&level),
            "starting");
  allows_threads_ = level == MPI_THREAD_MULTIPLE;
  if (!started_here_) stop_notes_when_mpi_ends();
}

std::unique_ptr<Transport> MpiRuntime::connect_world() const {
  const Deadline deadline(timeout_, no_answer(timeout_, "connecting"));
  // A private copy keeps our messages apart from the program's own.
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
  stop_all_notes();
  if (!started_here_) return;
  const Deadline deadline(timeout_, no_answer(timeout_, "ending MPI"));
  MPI_Finalize();
}

}  // namespace halay::collectives
