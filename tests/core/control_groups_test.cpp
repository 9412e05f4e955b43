#include "core/base/control_groups.h"

#include <map>

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

void lay_out(const Path& root, const std::map<std::string, std::string>& files) {
  for (const auto& [name, content] : files) {
    make_folder((root / name).parent_path());
    File::create(root / name).write(content);
  }
}

TEST_CASE("the tightest of a process's control groups counts, less what it holds") {
  const ScratchFolder root;
  SECTION("version 2") {
    lay_out(root.path(), {{"proc/self/cgroup", "0::/slurm/job/task\n"},
                          {"sys/fs/cgroup/slurm/cpu.max", "800000 100000\n"},
                          {"sys/fs/cgroup/slurm/job/cpu.max", "250000 100000\n"},
                          {"sys/fs/cgroup/slurm/job/memory.max", "1000\n"},
                          {"sys/fs/cgroup/slurm/job/memory.current", "900\n"},
                          {"sys/fs/cgroup/slurm/job/memory.stat",
                           "anon 600\nactive_file 100\ninactive_file 200\n"},
                          {"sys/fs/cgroup/slurm/job/task/cpu.max", "max 100000\n"},
                          {"sys/fs/cgroup/slurm/job/task/memory.max", "max\n"}});
  }
  SECTION("version 1") {
    lay_out(root.path(), {{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/a/b\n3:memory:/job\n"},
                          {"sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "250000\n"},
                          {"sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "100000\n"},
                          {"sys/fs/cgroup/cpu/a/b/cpu.cfs_quota_us", "-1\n"},
                          {"sys/fs/cgroup/cpu/a/b/cpu.cfs_period_us", "100000\n"},
                          {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000\n"},
                          {"sys/fs/cgroup/memory/job/memory.usage_in_bytes", "900\n"},
                          {"sys/fs/cgroup/memory/job/memory.stat",
                           "inactive_file 7\ntotal_inactive_file 300\n"}});
  }
  CHECK(core_quota(root.path()) == 2.5);
  CHECK(memory_left_in_groups(root.path()) == 400);
}

TEST_CASE("without control groups there is no limit") {
  const ScratchFolder root;
  CHECK(!core_quota(root.path()));
  CHECK(!memory_left_in_groups(root.path()));
}

}  // namespace
}  // namespace halay::test
