#include "launcher/search/command_launch.h"

#include <sched.h>
#include <spdlog/fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/comm/placement.h"
#include "core/io/json.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "launcher/supervisor/hosts.h"
#include "launcher/supervisor/rank_variables.h"

namespace halay::search {
namespace {

using nlohmann::json;
using Variables = std::map<std::string, std::string>;

// Open MPI gives all ranks every variable that starts with OMPI_, so no shell sees these.
constexpr const char* kPlacesVariable = "OMPI_HALAY_TRIAL_PLACES";
constexpr const char* kWordVariable = "OMPI_HALAY_TRIAL_WORD_";

/// Returns the GPU that halay would pin for `local_rank`, as an entry of CUDA_VISIBLE_DEVICES, or
/// "". The driver is not asked, since its memory on the GPU would be lost to the trials.
std::string gpu_of(int local_rank) {
  Words gpus;
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    gpus = split_list(visible);
  } else {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/dev", ignored)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("nvidia") && name.find_first_of("0123456789") == std::strlen("nvidia"))
        gpus.push_back(std::to_string(gpus.size()));
    }
  }
  return gpus.empty() ? "" : gpus[local_rank % gpus.size()];
}

std::vector<int> own_cpus() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

/// Returns the variables of the rank at `place`. It sees the GPUs of the group's ranks on its host,
/// so that it can pin one by its local rank.
Variables variables_at(const json& place, const json& places) {
  Variables variables{{"OMP_NUM_THREADS", place["threads"].dump()}};
  Words gpus;
  for (const json& other : places) {
    if (other["host"] == place["host"] &&
        std::ranges::count(gpus, other["gpu"].get<std::string>()) == 0)
      gpus.push_back(other["gpu"]);
  }
  if (!gpus[0].empty()) variables["CUDA_VISIBLE_DEVICES"] = fmt::to_string(fmt::join(gpus, ","));
  return variables;
}

/// Returns whether a variable ties a process to the search's own job, as a rank or a task of it.
bool belongs_to_search(const std::string& name) {
  using supervisor::starts_with_any;
  if (name.starts_with("OMPI_")) {
    return !starts_with_any(name, {"OMPI_MCA_", "OMPI_ALLOW_"}) || name == "OMPI_MCA_plm" ||
           name == "OMPI_MCA_pmix" ||
           starts_with_any(name, {"OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_initial_wdir",
                                  "OMPI_MCA_shmem_RUNTIME", "OMPI_MCA_mpi_oversubscribe",
                                  "OMPI_MCA_rmaps_", "OMPI_MCA_hwloc_"});
  }
  if (name.starts_with("SLURM")) {
    return !starts_with_any(
        name, {"SLURM_CONF", "SLURM_CLUSTER_", "SLURM_SUBMIT_", "SLURM_TMPDIR", "SLURM_JOB_ID",
               "SLURM_JOB_NAME", "SLURM_ARRAY_", "SLURM_RESTART_"});
  }
  constexpr auto kNames = std::to_array<std::string_view>(
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_ADDR",
       "MASTER_PORT", "HALAY_MARK", "HALAY_JOB_ID", "HALAY_EARLIER_EVENTS", "HALAY_WILL_RESTART",
       "HALAY_TERMINAL_COLUMNS"});
  return std::ranges::count(kNames, name) > 0 ||
         starts_with_any(name, {"PMI_", "PMIX_", "PRTE_LAUNCHED", "HALAY_RANK_", "HOROVOD_RANK",
                                "HOROVOD_SIZE", "HOROVOD_LOCAL_"});
}

Variables inherited_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string setting = *entry;
    const std::string name = setting.substr(0, setting.find('='));
    if (name != setting && !belongs_to_search(name))
      variables[name] = setting.substr(name.size() + 1);
  }
  return variables;
}

/// Lets mpirun start its daemons on the job's other nodes, beside the search's own step.
void add_slurm_allocation(Variables& variables) {
  const std::optional<std::string> job = environment_text("SLURM_JOB_ID");
  if (!job) return;
  variables.merge(
      Variables{{"SLURM_JOBID", *job},
                {"SLURM_NODELIST", environment_text("SLURM_JOB_NODELIST").value_or("")},
                {"SLURM_TASKS_PER_NODE", environment_text("SLURM_JOB_CPUS_PER_NODE").value_or("")},
                {"SLURM_OVERLAP", "1"}});
}

}  // namespace

json place_group(const Session& session, int ranks_per_trial, int threads) {
  Communicator& world = session.world();
  const Placement placement = place_rank(world, session.local_ranks(), threads);
  warn_once(world, placement.advice);
  const std::vector<std::string> all =
      allgather_text(world, json_text(json{{"host", world.host_of(world.rank())},
                                           {"cpus", own_cpus()},
                                           {"threads", placement.threads},
                                           {"gpu", gpu_of(session.local_rank())}}));
  json places = json::array();
  const int first = world.rank() - world.rank() % ranks_per_trial;
  for (int rank = first; rank < first + ranks_per_trial; ++rank)
    places.push_back(json::parse(all[rank]));
  return places;
}

CommandLaunch launch_of(const Words& command, const json& places, const Words& variables) {
  CommandLaunch launch{command};
  Variables all = inherited_variables();
  // A score must arrive when it is printed, and not when a buffer is full.
  all["PYTHONUNBUFFERED"] = "1";
  for (const std::string& setting : variables)
    all[setting.substr(0, setting.find('='))] = setting.substr(setting.find('=') + 1);
  for (const auto& [name, value] : variables_at(places[0], places)) all[name] = value;

  if (places.size() > 1) {
    // mpirun fills its hosts in order, so the places are sorted in the same way.
    supervisor::Hosts hosts;
    for (const json& place : places) {
      const auto known =
          std::ranges::find(hosts, place["host"].get<std::string>(), &supervisor::Host::name);
      if (known != hosts.end()) {
        ++known->slots;
      } else {
        hosts.push_back({place["host"], 1});
      }
    }
    json sorted = json::array();
    for (const supervisor::Host& host : hosts) {
      std::copy_if(places.begin(), places.end(), std::back_inserter(sorted),
                   [&](const json& place) { return place["host"] == host.name; });
    }
    all[kPlacesVariable] = json_text(sorted);
    for (std::size_t index = 0; index < command.size(); ++index)
      all[kWordVariable + std::to_string(index)] = command[index];
    if (hosts.size() > 1) add_slurm_allocation(all);
    if (hosts.size() == 1) hosts[0].name = "localhost";
    const std::string self = std::filesystem::read_symlink("/proc/self/exe");
    launch.line = {self,
                   "run",
                   "-H",
                   host_list(hosts),
                   "--max-restarts",
                   "0",
                   "-x",
                   "PYTHONUNBUFFERED",
                   "--",
                   self,
                   std::string(kTrialRankArgument)};
  }
  for (const auto& [name, value] : all)
    launch.environment.push_back(fmt::format("{}={}", name, value));
  return launch;
}

void become_trial_rank() {
  const json places = parse_json(environment_text(kPlacesVariable).value_or(""));
  const auto rank =
      static_cast<std::size_t>(environment_integer("OMPI_COMM_WORLD_RANK").value_or(0));
  std::vector<char*> words;
  while (char* word = std::getenv((kWordVariable + std::to_string(words.size())).c_str()))
    words.push_back(word);
  if (!places.is_array() || rank >= places.size() || words.empty())
    throw InputError("only `halay search` may give --trial-rank");
  words.push_back(nullptr);

  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const int cpu : places[rank]["cpus"]) CPU_SET(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  for (const auto& [name, value] : variables_at(places[rank], places))
    setenv(name.c_str(), value.c_str(), 1);
  // Lines of several ranks could run into each other, so only rank 0's are read for scores.
  if (rank > 0) dup2(STDERR_FILENO, STDOUT_FILENO);
  execvp(words[0], words.data());
  throw InputError(fmt::format("cannot start {}: {}", words[0], std::strerror(errno)));
}

}  // namespace halay::search
