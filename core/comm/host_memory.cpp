#include "core/comm/host_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>
#include <sstream>
#include <utility>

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

/// Gives the file that the host's first rank has open as `own` to all its ranks, and closes `own`.
/// Returns a new descriptor, or -1 if there is no file or it cannot be opened. Collective.
int open_on_host(Communicator& group, int own, std::int64_t bytes) {
  const bool sized = own >= 0 && ftruncate(own, bytes) == 0;
  std::string path = fmt::format("/proc/{}/fd/{}", getpid(), own);
  // In another PID namespace the same path may name a different file, so its inode travels too.
  const std::string offer = sized ? fmt::format("{} {}", path, inode_of(path)) : "";
  ino_t inode = 0;
  std::istringstream(allgather_text(group, offer)[ranks_on_host(group)[0]]) >> path >> inode;
  const int descriptor =
      inode != 0 && inode_of(path) == inode ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
  group.barrier();
  if (own >= 0) close(own);
  return descriptor;
}

}  // namespace

std::vector<int> ranks_on_host(const Communicator& group) {
  std::vector<int> ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (group.host_of(rank) == group.host_of(group.rank())) ranks.push_back(rank);
  }
  return ranks;
}

std::int64_t sum_on_host(Communicator& group, std::int64_t own) {
  const std::vector<std::int64_t> all = group.gather_sizes({own});
  std::int64_t sum = 0;
  for (const int rank : ranks_on_host(group)) sum += all[rank];
  return sum;
}

HostMemory share_on_host(Communicator& group, std::int64_t bytes,
                         std::optional<std::int64_t> limit_bytes) {
  const std::vector<int> neighbours = ranks_on_host(group);
  const std::int64_t limit = limit_bytes.value_or(free_memory_bytes() / 2);
  const bool offers = neighbours[0] == group.rank() && bytes <= limit;
  const int descriptor =
      open_on_host(group, offers ? memfd_create("halay", MFD_CLOEXEC) : -1, bytes);
  HostMemory memory{.data = descriptor >= 0 ? map(descriptor, bytes) : nullptr, .sharers = 0};
  if (descriptor >= 0) close(descriptor);
  const std::vector<std::string> accepted = allgather_text(group, memory.data ? "yes" : "");
  if (!memory.data) return {bytes * std::ssize(neighbours) <= limit ? map(-1, bytes) : nullptr};
  for (const int rank : neighbours) {
    if (rank == group.rank()) memory.index = memory.sharers;
    if (!accepted[rank].empty()) ++memory.sharers;
  }
  return memory;
}

std::shared_ptr<std::byte> copy_to_host_memory(Communicator& group,
                                               std::span<const std::byte> bytes) {
  const HostMemory memory = share_on_host(group, std::ssize(bytes), {});
  if (memory.sharers > 1 && memory.index == 0)
    std::copy(bytes.begin(), bytes.end(), memory.data.get());
  group.barrier();
  return memory.sharers > 1 ? memory.data : nullptr;
}

std::optional<File> share_file_on_host(Communicator& group, std::int64_t bytes) {
  std::error_code error;
  const Path folder = std::filesystem::temp_directory_path(error);
  const bool offers =
      ranks_on_host(group)[0] == group.rank() &&
      std::cmp_less_equal(bytes, std::filesystem::space(folder, error).available / 2) && !error;
  const int own =
      offers ? open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR) : -1;
  const int descriptor = open_on_host(group, own, bytes);
  return descriptor >= 0 ? std::optional(File::adopt(folder, descriptor)) : std::nullopt;
}

}  // namespace halay
