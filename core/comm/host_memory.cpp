#include "core/comm/host_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sstream>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// Maps the file, or anonymous private memory if `descriptor` is -1.
std::shared_ptr<std::byte> map(int descriptor, std::int64_t bytes) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (data == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(data), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

ino_t inode_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

/// Maps the file that another rank has offered. `offer` holds a path and an inode, since in another
/// PID namespace the same path may name a different file.
std::shared_ptr<std::byte> accept(const std::string& offer, std::int64_t bytes) {
  std::string path;
  ino_t inode = 0;
  std::istringstream(offer) >> path >> inode;
  const int descriptor =
      inode != 0 && inode_of(path) == inode ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
  if (descriptor < 0) return nullptr;
  std::shared_ptr<std::byte> data = map(descriptor, bytes);
  close(descriptor);
  return data;
}

}  // namespace

std::int64_t sum_on_host(Communicator& group, std::int64_t own) {
  const std::vector<std::int64_t> all = group.gather_sizes({own});
  std::int64_t sum = 0;
  for (int rank = 0; rank < group.size(); ++rank)
    sum += group.host_of(rank) == group.host_of(group.rank()) ? all[rank] : 0;
  return sum;
}

HostMemory share_on_host(Communicator& group, std::int64_t bytes,
                         std::optional<std::int64_t> limit_bytes) {
  std::vector<int> neighbours;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (group.host_of(rank) == group.host_of(group.rank())) neighbours.push_back(rank);
  }
  const std::int64_t limit = limit_bytes.value_or(free_memory_bytes() / 2);
  const bool offers = neighbours[0] == group.rank() && bytes <= limit;
  const int descriptor = offers ? memfd_create("halay", MFD_CLOEXEC) : -1;
  const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), descriptor);
  const bool sized = descriptor >= 0 && ftruncate(descriptor, bytes) == 0;

  HostMemory memory{.sharers = 0};
  memory.data = accept(
      allgather_text(group, sized ? fmt::format("{} {}", path, inode_of(path)) : "")[neighbours[0]],
      bytes);
  const std::vector<std::string> accepted = allgather_text(group, memory.data ? "yes" : "");
  if (descriptor >= 0) close(descriptor);
  if (!memory.data) return {bytes * std::ssize(neighbours) <= limit ? map(-1, bytes) : nullptr};
  for (const int rank : neighbours) {
    if (rank == group.rank()) memory.index = memory.sharers;
    if (!accepted[rank].empty()) ++memory.sharers;
  }
  return memory;
}

}  // namespace halay
