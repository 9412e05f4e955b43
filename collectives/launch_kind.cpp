#include "collectives/launch_kind.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

constexpr const char* kTakenVariable = "HALAY_RANK_TAKEN";

/// Identifies this rank by its launcher's variables. If a rank launches another job, that job's
/// ranks get different names.
std::string rank_name() {
  std::string name;
  for (const char* variable : {"PMIX_NAMESPACE", "PMIX_RANK", "PMI_RANK", "SLURM_STEP_ID"})
    name += environment_text(variable).value_or("") + '/';
  return name;
}

/// Returns whether this process was started from the shell of `srun --pty`. The tasks of an srun
/// typed into that shell inherit SLURM_PTY_PORT too, but have no terminal.
bool is_in_interactive_step() {
  if (!environment_text("SLURM_PTY_PORT") || environment_text("OMPI_COMM_WORLD_SIZE") ||
      environment_integer("SLURM_TASK_PID") == getpid())
    return false;
  const int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
  return terminal >= 0 && close(terminal) == 0;
}

}  // namespace

bool is_child_of_rank() {
  const std::string taken = environment_text(kTakenVariable).value_or("");
  return taken.ends_with(' ' + rank_name()) && environment_integer(kTakenVariable) != getpid();
}

bool started_as_rank() {
  const bool has_rank = environment_text("OMPI_COMM_WORLD_SIZE") || environment_text("PMIX_RANK") ||
                        environment_text("PMI_RANK");
  return has_rank && !is_child_of_rank() && !is_in_interactive_step();
}

void mark_rank_as_taken() {
  setenv(kTakenVariable, fmt::format("{} {}", getpid(), rank_name()).c_str(), 1);
}

void refuse_unconnected_processes(int ranks) {
  if (ranks > 1 || is_child_of_rank()) return;
  const auto count = [](const char* name) { return environment_integer(name).value_or(1); };
  // `halay run` sets the variables of both these launchers too.
  const bool is_own = environment_text("HALAY_JOB_ID") && !environment_text("TORCHELASTIC_RUN_ID");
  for (const auto& [launcher, rank, size] :
       {std::tuple("torchrun", "RANK", "WORLD_SIZE"),
        {"horovodrun --gloo", "HOROVOD_RANK", "HOROVOD_SIZE"}}) {
    if (is_own || !environment_text(rank) || count(size) <= 1) continue;
    throw InputError(fmt::format(
        "{} is {}, as under {}, but halay's ranks find each other through MPI, so each would be "
        "alone: start the job with `halay run -np {}`, mpirun or `srun --mpi=pmix`",
        size, count(size), launcher, count(size)));
  }
  const std::int64_t tasks = std::max(count("SLURM_STEP_NUM_TASKS"), count("PMI_SIZE"));
  if (tasks <= 1 || environment_text("OMPI_COMM_WORLD_SIZE") || is_in_interactive_step()) return;
  throw InputError(fmt::format(
      "{} tasks were started, but each is alone in its MPI job: use `srun --mpi=pmix`, or the "
      "mpirun of the MPI that halay was built with",
      tasks));
}

bool is_later_rank() {
  return started_as_rank() &&
         (environment_integer("PMIX_RANK") > 0 || environment_integer("PMI_RANK") > 0);
}

}  // namespace halay::collectives
