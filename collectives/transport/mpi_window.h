#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace halay::collectives {

/// The room for a shared window among the ranks of `host`. MPI hangs or crashes on one that is too
/// large.
std::int64_t free_window_bytes(MPI_Comm host);

/// `Transport::open_window` on an MPI shared window. Collective over `host`.
std::shared_ptr<std::byte> map_window(MPI_Comm host, std::int64_t bytes_each);

}  // namespace halay::collectives
