#include "core/base/cores.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <thread>
#include <utility>

#include "core/base/environment.h"
#include "halay/base/clock.h"
#include "halay/base/errors.h"
#include "halay/base/range.h"

namespace halay {
namespace {

constexpr std::array kBindingVariables{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                       "KMP_AFFINITY"};

using Bitmap = std::shared_ptr<hwloc_bitmap_s>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

hwloc_topology_t topology() {
  static hwloc_topology* const loaded = [] {
    hwloc_topology_t made = nullptr;
    if (hwloc_topology_init(&made) != 0 || hwloc_topology_load(made) != 0)
      throw Error("hwloc cannot read this host's processors");
    return made;
  }();
  return loaded;
}

/// Returns the cores in hwloc's order, in which adjacent cores share the most caches.
std::vector<hwloc_const_cpuset_t> all_cores() {
  const int depth = hwloc_get_type_or_below_depth(topology(), HWLOC_OBJ_CORE);
  std::vector<hwloc_const_cpuset_t> cores;
  for (hwloc_obj_t core = nullptr;
       (core = hwloc_get_next_obj_by_depth(topology(), depth, core)) != nullptr;)
    cores.push_back(core->cpuset);
  return cores;
}

Cores cores_in(hwloc_const_cpuset_t threads) {
  Cores cores;
  for (const hwloc_const_cpuset_t core : all_cores()) {
    if (hwloc_bitmap_intersects(core, threads) != 0) cores.insert(hwloc_bitmap_first(core));
  }
  return cores;
}

/// Adds the hardware threads of all OpenMP places. The functions are looked up at run time, since
/// the process may use PyTorch's OpenMP, or none.
void add_openmp_places(hwloc_cpuset_t threads) {
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  for (int place = 0; places != nullptr && place < places(); ++place) {
    std::vector<int> numbers(size_of(place));
    list(place, numbers.data());
    for (const int number : numbers) hwloc_bitmap_set(threads, number);
  }
}

/// Returns the hardware threads that this process had at the first call, before halay bound
/// anything.
hwloc_const_cpuset_t given_threads() {
  static const Bitmap given = [] {
    Bitmap threads = empty_bitmap();
    if (hwloc_get_cpubind(topology(), threads.get(), HWLOC_CPUBIND_THREAD) != 0)
      hwloc_bitmap_copy(threads.get(), hwloc_topology_get_allowed_cpuset(topology()));
    if (openmp_binds()) add_openmp_places(threads.get());
    return threads;
  }();
  return given.get();
}

/// Prefers the NUMA node of `threads` for new pages, unless the user has set a policy, as with
/// numactl. Other nodes are still used when that node is full.
void prefer_memory_near(hwloc_const_cpuset_t threads) {
  const Bitmap nodes = empty_bitmap();
  hwloc_membind_policy_t policy{};
  const int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
  if (hwloc_get_membind(topology(), nodes.get(), &policy, flags) != 0 ||
      policy != HWLOC_MEMBIND_FIRSTTOUCH)
    return;
  hwloc_cpuset_to_nodeset(topology(), threads, nodes.get());
  if (hwloc_bitmap_weight(nodes.get()) == 1 &&
      hwloc_get_nbobjs_by_type(topology(), HWLOC_OBJ_NUMANODE) > 1)
    hwloc_set_membind(topology(), nodes.get(), HWLOC_MEMBIND_BIND, flags);
}

/// LLVM's and Intel's OpenMP give each new thread all the cores that the process had at first.
bool openmp_resets_binding() { return dlsym(RTLD_DEFAULT, "kmp_set_affinity") != nullptr; }

/// Starts a thread that keeps restoring the binding. OpenMP rebinds each thread that it starts
/// later, and it is too late to turn that off. If OpenMP only resets threads to the original cores,
/// any other binding is the program's own and is left alone.
void keep_binding(const Bitmap& threads) {
  const Bitmap given(hwloc_bitmap_dup(given_threads()), hwloc_bitmap_free);
  std::thread([threads, given, always = openmp_binds(), host = topology()] {
    for (const Bitmap used = empty_bitmap();; std::this_thread::sleep_for(Seconds(0.1))) {
      hwloc_get_cpubind(host, used.get(), HWLOC_CPUBIND_PROCESS);
      if (always || hwloc_bitmap_isequal(used.get(), given.get()) != 0)
        hwloc_set_cpubind(host, threads.get(), HWLOC_CPUBIND_PROCESS);
    }
  }).detach();
}

std::ptrdiff_t ranks_on(const std::vector<Cores>& host, int core) {
  return std::count_if(host.begin(), host.end(),
                       [&](const Cores& cores) { return cores.contains(core); });
}

}  // namespace

Cores given_cores() { return cores_in(given_threads()); }

Cores permitted_cores() { return cores_in(hwloc_topology_get_allowed_cpuset(topology())); }

Cores compact_part(const Cores& cores, int part, int parts) {
  std::vector<int> ordered;
  for (const hwloc_const_cpuset_t core : all_cores()) {
    if (cores.contains(hwloc_bitmap_first(core))) ordered.push_back(hwloc_bitmap_first(core));
  }
  const Range share = share_of(std::ssize(ordered), parts, part);
  return {ordered.begin() + share.begin, ordered.begin() + share.end};
}

void bind_process(const Cores& cores) {
  const Bitmap threads = empty_bitmap();
  for (const hwloc_const_cpuset_t core : all_cores()) {
    if (cores.contains(hwloc_bitmap_first(core)))
      hwloc_bitmap_or(threads.get(), threads.get(), core);
  }
  hwloc_bitmap_and(threads.get(), threads.get(), given_threads());
  hwloc_set_cpubind(topology(), threads.get(), HWLOC_CPUBIND_PROCESS);
  prefer_memory_near(threads.get());
  const bool can_move = openmp_binds() || openmp_resets_binding();
  if (static bool is_kept = false; can_move && !std::exchange(is_kept, true)) keep_binding(threads);
}

bool openmp_binds() {
  return std::any_of(kBindingVariables.begin(), kBindingVariables.end(), [](const char* name) {
    const std::string value = environment_text(name).value_or("false");
    return value != "false" && value != "FALSE" && value != "disabled";
  });
}

void restart_without_openmp_binding() {
  if (!openmp_binds()) return;
  hwloc_set_cpubind(topology(), given_threads(), HWLOC_CPUBIND_THREAD);
  // /proc/self/exe and /proc/self/cmdline also match each other if the program was started through
  // the dynamic loader.
  std::error_code unknown;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", unknown);
  std::ifstream line("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(),
                 [](std::string& word) { return word.data(); });
  for (const char* name : kBindingVariables) unsetenv(name);
  execv(program.c_str(), arguments.data());
  throw Error("cannot start again without OpenMP's binding; unset OMP_PROC_BIND and OMP_PLACES");
}

int fair_threads(const std::vector<Cores>& host, int local_rank, std::optional<double> quota) {
  double share = 0;
  for (const int core : host.at(local_rank)) share += 1 / static_cast<double>(ranks_on(host, core));
  if (quota) share = std::min(share, *quota / static_cast<double>(host.size()));
  constexpr double kRoundingSlack = 1e-6;
  return std::max(1, static_cast<int>(share + kRoundingSlack));
}

int idle_cores(const std::vector<Cores>& host, const Cores& permitted) {
  return static_cast<int>(std::count_if(permitted.begin(), permitted.end(),
                                        [&](int core) { return ranks_on(host, core) == 0; }));
}

std::string cores_text(const Cores& cores) {
  const Bitmap numbers = empty_bitmap();
  for (const int core : cores) hwloc_bitmap_set(numbers.get(), core);
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, numbers.get()), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, numbers.get());
  return text;
}

std::string processor_name() {
  hwloc_obj_t socket = hwloc_get_obj_by_type(topology(), HWLOC_OBJ_PACKAGE, 0);
  const char* name = socket != nullptr ? hwloc_obj_get_info_by_name(socket, "CPUModel") : nullptr;
  return name != nullptr ? name : "";
}

}  // namespace halay
