#pragma once

// These functions tell how this process was started, from the variables that its launcher has set.
namespace halay::collectives {

/// Returns whether an MPI launcher started this process itself as a rank. A rank's child process,
/// and a command typed into the shell of `srun --pty`, inherit a rank's variables but are not
/// ranks.
bool started_as_rank();

/// Sets a variable that tells this process's children that they are not ranks.
void mark_rank_as_taken();
bool is_child_of_rank();

/// Throws InputError if a launcher has started several processes that cannot find each other. Each
/// would train alone, and all would write to one run folder. `ranks` is the size of the MPI world.
void refuse_unconnected_processes(int ranks);

/// Returns whether this process is a rank above 0. It does not start MPI.
bool is_later_rank();

}  // namespace halay::collectives
