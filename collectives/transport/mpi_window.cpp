#include "collectives/transport/mpi_window.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/base/environment.h"

namespace halay::collectives {
namespace {

/// Faults the pages in now, since on a full file system a later access would crash the process
/// instead of returning an error. This also places the pages on this rank's NUMA node.
bool reserve(std::byte* pages, std::int64_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which Linux has since 5.14.
  return madvise(pages, bytes, kPopulateWrite) == 0 || errno == EINVAL;
}

}  // namespace

std::int64_t free_window_bytes(MPI_Comm host) {
  // MPI's own shared segments are on the same file system, and take their space only as they are
  // used.
  constexpr std::int64_t kMpiBytesPerRank = 5 << 20;
  int ranks = 0;
  MPI_Comm_size(host, &ranks);
  const std::string folder =
      environment_text("OMPI_MCA_osc_sm_backing_directory").value_or("/dev/shm");
  struct statvfs status {};
  if (access(folder.c_str(), W_OK) != 0 || statvfs(folder.c_str(), &status) != 0) return 0;
  const std::int64_t room = static_cast<std::int64_t>(status.f_bavail * status.f_frsize / 20 * 19) -
                            ranks * kMpiBytesPerRank;
  // A window is a file with a header that MPI adds, so the limit on file sizes applies to it.
  constexpr std::int64_t kHeaderBytes = 256 << 10;
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur == RLIM_INFINITY) return room;
  return std::min(room, static_cast<std::int64_t>(file_size.rlim_cur) - kHeaderBytes);
}

std::shared_ptr<std::byte> map_window(MPI_Comm host, std::int64_t bytes_each) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(host, &rank);
  MPI_Comm_size(host, &ranks);
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t bytes = ranks * bytes_each;
  std::byte* start = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  if (MPI_Win_allocate_shared(rank == 0 ? bytes + page : 0, 1, MPI_INFO_NULL, host,
                              static_cast<void*>(&start), &window) != MPI_SUCCESS)
    return nullptr;
  MPI_Aint size = 0;
  int unit = 0;
  MPI_Win_shared_query(window, 0, &size, &unit, static_cast<void*>(&start));

  // MPI_Win_free is collective, so a destructor cannot call it. Instead, the pages are mapped a
  // second time and the window is freed at once.
  start += (page - reinterpret_cast<std::uintptr_t>(start) % page) % page;
  void* again = mremap(start, 0, bytes, MREMAP_MAYMOVE);
  MPI_Win_free(&window);
  if (again == MAP_FAILED) return nullptr;
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(again),
                                    [bytes](std::byte* mapped) { munmap(mapped, bytes); });
  return reserve(memory.get() + rank * bytes_each, bytes_each) ? memory : nullptr;
}

}  // namespace halay::collectives
