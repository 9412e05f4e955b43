#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace halay::collectives {

/// Returns the size of the largest shared window that the ranks of `host` can allocate. MPI hangs
/// or crashes on a larger one.
std::int64_t free_window_bytes(MPI_Comm host);

/// Implements `Transport::open_window` with an MPI shared window. Collective over `host`.
std::shared_ptr<std::byte> map_window(MPI_Comm host, std::int64_t bytes_each);

}  // namespace halay::collectives
