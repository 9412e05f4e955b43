#include "launcher/supervisor/launch.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "core/base/text.h"

namespace halay::supervisor {
namespace {

constexpr const char* kCommandVariable = "HALAY_RANK_COMMAND";

/// Only where the user has not chosen otherwise.
void set_open_mpi_defaults() {
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
           {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
           // Each rank then takes its fair share of the host's cores, instead of just one.
           {"OMPI_MCA_hwloc_base_binding_policy", "none"},
           {"PRTE_MCA_hwloc_default_binding_policy", "none"},
           // A stop goes by SIGUSR1. When mpirun ends ranks the job has failed, and waiting saves
           // nothing.
           {"OMPI_MCA_odls_base_sigkill_timeout", "0"}}) {
    setenv(name, value, 0);
  }
}

/// mpirun gives ranks on other hosts only the variables that it is told to.
Words variables_to_export(const Options& options) {
  Words names = options.exported_variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    for (const std::string_view start :
         {"PATH=", "LD_LIBRARY_PATH=", "PYTHONPATH=", "HALAY_", "HOROVOD_", "NCCL_", "OMP_"}) {
      if (setting.starts_with(start)) names.emplace_back(setting.substr(0, setting.find('=')));
    }
  }
  return names;
}

std::string random_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// Open MPI 5 refuses an option that comes twice.
void append_unless_given(Words& words, const Words& option) {
  const auto is_same = [&](const std::string& word) {
    return word.substr(0, word.find('=')) == option[0];
  };
  if (std::none_of(words.begin(), words.end(), is_same)) append(words, option);
}

Words mpirun_of(const Options& options) {
  set_open_mpi_defaults();
  Words words{"mpirun"};
  append(words, options.launcher_arguments);
  append_unless_given(words, {"--oversubscribe"});
  return words;
}

/// Each rank's own copy of both streams, which still reach the launcher too.
std::string logged(const std::string& command, const std::string& folder, int attempt) {
  constexpr std::string_view kCopy = R"(trap "" USR1 TERM; tee -a "$log")";
  return fmt::format(
      "mkdir -p {0} && log={0}/rank-${{OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}}.log && "
      "echo launch {1} on $HOSTNAME >>\"$log\" && {2} > >({3}) 2> >({3} >&2)",
      shell_quoted(std::filesystem::absolute(folder)), attempt, command, kCopy);
}

}  // namespace

Words prepare_launch(const Options& options, const Hosts& hosts, int ranks, int attempt) {
  // The command travels in a variable, since mpirun would take a ":" or a "--mca" in it for its
  // own.
  std::string command = "exec";
  for (const std::string& word : options.command) command += ' ' + shell_quoted(word);
  if (!options.log_folder.empty()) command = logged(command, options.log_folder, attempt);
  setenv(kCommandVariable, command.c_str(), 1);
  if (attempt == 1) setenv("HALAY_JOB_ID", random_name().c_str(), 1);
  setenv("HALAY_RESTART_COUNT", std::to_string(attempt - 1).c_str(), 1);

  Words words{"srun", "--mpi=pmix", "--kill-on-bad-exit=1"};
  if (options.through_srun) {
    // From 22.05 to 23.11, srun does not inherit this from sbatch.
    if (const char* cpus = std::getenv("SLURM_CPUS_PER_TASK"))
      words.push_back(std::string("--cpus-per-task=") + cpus);
    append(words, options.launcher_arguments);
  } else {
    words = mpirun_of(options);
    if (!hosts.empty()) {
      append(words, {"-H", host_list(hosts)});
      append_unless_given(words, {"--map-by", "slot"});
    }
    for (const std::string& name : variables_to_export(options)) append(words, {"-x", name});
  }
  if (ranks > 0) append(words, {"-n", std::to_string(ranks)});
  append(words, {options.log_folder.empty() ? "sh" : "bash", "-c",
                 fmt::format(R"(eval "${}")", kCommandVariable)});
  return words;
}

Words probe_of(const Options& options, const std::string& host) {
  Words words = mpirun_of(options);
  append(words, {"-H", host, "-n", "1", "true"});
  return words;
}

}  // namespace halay::supervisor
