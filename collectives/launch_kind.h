#pragma once

// How this process was started, by what its launcher has left in the environment.
namespace halay::collectives {

/// Whether an MPI launcher started this very process as a rank. A rank's child and a command typed
/// into a shell of `srun --pty` inherit a rank's variables, but are none.
bool started_as_rank();

/// Tells this process's children that its rank is taken.
void mark_rank_as_taken();
bool is_child_of_rank();

/// Throws InputError if a launcher has started several processes that cannot find each other. Each
/// would train alone, and all would write one run folder. `ranks` is how many have met.
void refuse_unconnected_processes(int ranks);

/// Whether this is a rank other than the first, without starting MPI.
bool is_later_rank();

}  // namespace halay::collectives
