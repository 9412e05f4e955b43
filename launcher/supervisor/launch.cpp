#include "launcher/supervisor/launch.h"

#include <spdlog/fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/terminal.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/base/path.h"
#include "launcher/supervisor/rank_script.h"
#include "launcher/supervisor/rank_variables.h"

namespace halay::supervisor {
namespace {

/// This variable carries the rank script, because Open MPI passes every variable that starts with
/// OMPI_ to all ranks. The flag -x cannot be combined with the setting mca_base_env_list, and on
/// the command line mpirun would take a ":" or a "--mca" of the user's for its own.
constexpr const char* kScriptVariable = "OMPI_HALAY_RANK_SCRIPT";

/// Sets Open MPI's variables, except those that the user has set.
void set_open_mpi_defaults() {
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
           {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
           // Without mpirun's binding, each rank takes its fair share of the host's cores instead
           // of one core.
           {"OMPI_MCA_hwloc_base_binding_policy", "none"},
           {"PRTE_MCA_hwloc_default_binding_policy", "none"},
           // A stop is requested with SIGUSR1, and survivors save before mpirun ends them.
           {"OMPI_MCA_odls_base_sigkill_timeout", "0"}}) {
    setenv(name, value, 0);
  }
}

/// If a job's only host vanishes, no rank is left to time out. An elastic job may shrink to one
/// host.
bool may_have_one_remote_host(const Options& options) {
  return options.hosts.size() == 1 || options.min_ranks > 0;
}

/// Makes mpirun notice a vanished host within a minute.
void shorten_keep_alive() {
  for (const std::string prefix : {"OMPI_MCA_oob_tcp_keepalive_", "PRTE_MCA_oob_tcp_keepalive_"}) {
    for (const auto& [name, value] : {std::pair{"time", "15"}, {"intvl", "5"}, {"probes", "9"}})
      setenv((prefix + name).c_str(), value, 0);
  }
}

/// Throws InputError if the temporary folder is full. Open MPI keeps its sockets there, and its own
/// errors do not name the cause.
void require_temporary_room() {
  const std::string folder = environment_text("TMPDIR").value_or("/tmp");
  std::error_code unknown;
  if (const auto room = std::filesystem::space(folder, unknown);
      !unknown && room.available < 64 << 10)
    throw InputError(folder + " is full, but MPI needs it; make room, or set TMPDIR");
}

/// Lets the ranks find `halay`, even in a batch job that was given no PATH.
void append_own_folder_to_path() {
  std::error_code ignored;
  const std::string own = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const std::string path = environment_text("PATH").value_or("/usr/local/bin:/usr/bin:/bin");
  const Words folders = split_list(path, ':');
  if (std::find(folders.begin(), folders.end(), own) == folders.end())
    setenv("PATH", (path + ':' + own).c_str(), 1);
}

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// Open MPI 5 refuses an option that is given twice.
void append_unless_given(Words& words, const Words& option) {
  const auto is_same = [&](const std::string& word) {
    return word.substr(0, word.find('=')) == option[0];
  };
  if (std::none_of(words.begin(), words.end(), is_same)) append(words, option);
}

Words mpirun_of(const Options& options) {
  Words words{"mpirun"};
  append(words, options.launcher_arguments);
  append_unless_given(words, {"--oversubscribe"});
  return words;
}

Words srun_of(const Options& options) {
  // Without --export=ALL, a step would inherit sbatch's --export, and could lose the variable that
  // carries the command.
  // With --no-kill, the other nodes' ranks live on when SLURM finds that a node has failed.
  Words words{"srun", "--mpi=pmix", "--kill-on-bad-exit=1", "--no-kill", "--export=ALL"};
  // From SLURM 22.05 to 23.11, srun does not inherit --cpus-per-task from sbatch.
  if (const auto cpus = environment_text("SLURM_CPUS_PER_TASK"))
    words.push_back("--cpus-per-task=" + *cpus);
  append(words, options.launcher_arguments);
  return words;
}

/// Returns srun's options for a step on as many of `hosts` as `ranks` need. It overlaps earlier
/// steps, since SLURM counts one with a lost node as running for minutes.
Words srun_placement(const Hosts& hosts, int ranks) {
  Words names;
  for (auto host = hosts.begin(); host != hosts.end() && ranks > 0; ranks -= host++->slots)
    names.push_back(host->name);
  return {"--overlap", fmt::format("--nodes={}", names.size()),
          fmt::format("--nodelist={}", fmt::join(names, ","))};
}

/// Only a trainer finds out by itself that a host has died. Any other command would wait for ever
/// in recovery mode, so a user must ask for that.
bool wants_recovery(const Options& options) {
  const auto is_halay = [](const std::string& word, const std::string& next) {
    return Path(word).filename() == "halay" && (next == "train" || next == "search");
  };
  // The words after a search may be the command of its trials.
  const auto halay = std::ranges::adjacent_find(options.command, is_halay);
  return has_argument(options, {"--enable-recovery", "-enable-recovery"}) ||
         (halay != options.command.end() && halay[1] == "train");
}

/// Open MPI 5 has no such mode that outlives a daemon.
bool has_recovery_mode() { return mpirun_version().find(") 4.") != std::string::npos; }

bool redirects_errors(const Options& options) {
  if (!options.through_srun) {
    return has_argument(options, {"--merge-stderr", "-merge-stderr", "--output", "-output", "--xml",
                                  "-xml", "--xterm", "-xterm", "iof_base_redirect",
                                  "orte_output_filename", "orte_xml"}) ||
           has_variable({"OMPI_MCA_iof_base_redirect_app_stderr_to_stdout",
                         "OMPI_MCA_orte_output_filename", "OMPI_MCA_orte_xml_output"});
  }
  return has_argument(options, {"-o", "--output", "-e", "--error"}) ||
         has_variable({"SRUN_OUTPUT", "SRUN_ERROR", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"});
}

bool names_input(const Words& command) {
  std::string_view previous;
  for (const std::string& word : command) {
    const bool is_output = previous == "--out" || previous == "--timeline" || previous == "-o";
    if ((word == "-" && !is_output) || word.find("/dev/stdin") != std::string::npos ||
        word.find("/dev/fd/0") != std::string::npos)
      return true;
    previous = word;
  }
  return false;
}

std::pair<Input, Process::Input> choose_input(const Options& options) {
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 || isatty(STDIN_FILENO) != 0)
    return {Input::kNone, Process::Input::kNothing};
  if (S_ISREG(input.st_mode)) return {Input::kForwarded, Process::Input::kSameFile};
  if (names_input(options.command) || has_argument(options, {"--stdin", "-stdin", "--input", "-i"}))
    return {Input::kForwarded, Process::Input::kShared};
  if (Path(options.command[0]).filename() == "halay")
    return {Input::kNone, Process::Input::kNothing};
  // Rank 0 reopens only an anonymous pipe that it may read. Reopening a named pipe would wait for a
  // writer, and another user's pipe cannot be opened.
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self/fd/0", ignored).native().starts_with("pipe:") &&
      access("/proc/self/fd/0", R_OK) == 0)
    return {Input::kSharedPipe, Process::Input::kNothing};
  return {Input::kForwarded, Process::Input::kShared};
}

}  // namespace

void prepare_environment(const Options& options) {
  for (const auto& [name, value] : options.environment) setenv(name.c_str(), value.c_str(), 1);
  append_own_folder_to_path();
  setenv("HALAY_TERMINAL_COLUMNS",
         std::to_string(options.log_folder.empty() ? terminal_columns() : 0).c_str(), 1);
  if (options.through_srun) return;
  set_open_mpi_defaults();
  if (may_have_one_remote_host(options)) shorten_keep_alive();
  require_temporary_room();
  if (const std::string version = mpirun_version();
      version.starts_with("HYDRA") || version.find("Intel(R) MPI") != std::string::npos) {
    throw InputError(
        "the mpirun on the PATH is MPICH's or Intel's, but `halay run` needs Open MPI's; put that "
        "first, or use --srun");
  }
}

Launch prepare_launch(const Options& options, const Hosts& hosts, int ranks, int attempt) {
  const auto [input, launcher_input] = choose_input(options);
  Launch launch{.line = options.through_srun ? srun_of(options) : mpirun_of(options),
                .mark = redirects_errors(options) ? "" : random_name() + ':',
                .input = launcher_input};
  setenv(supervision::kMarkVariable, launch.mark.c_str(), 1);
  setenv("HALAY_RESTART_COUNT", std::to_string(attempt - 1).c_str(), 1);
  launch.recovers = !options.through_srun && !launch.mark.empty() && wants_recovery(options) &&
                    has_recovery_mode();
  if (launch.recovers) append_unless_given(launch.line, {"--enable-recovery"});
  if (launch.recovers && (!hosts.empty() || launcher_chooses_hosts(options)))
    launch.longest_silence = Seconds(may_have_one_remote_host(options) ? 60 : 600);
  const std::string script =
      export_script(options, hosts) + rank_script(options, input, attempt, launch);
  setenv(kScriptVariable, script.c_str(), 1);

  if (!hosts.empty() && options.through_srun) {
    append(launch.line, srun_placement(hosts, ranks));
  } else if (!hosts.empty()) {
    append(launch.line, {"-H", host_list(hosts)});
    append_unless_given(launch.line, {"--map-by", "slot"});
  }
  if (ranks > 0) append(launch.line, {"-n", std::to_string(ranks)});
  if (options.logs_launches) {
    std::string line;
    for (const Words& words : {launch.line, options.command}) {
      for (const std::string& word : words) line += ' ' + shell_quoted(word);
    }
    log::info("starting" + line);
  }
  append(launch.line, {options.log_folder.empty() ? "/bin/sh" : "bash", "-c",
                       fmt::format(R"(eval "${{{}:?was not passed on}}")", kScriptVariable)});
  return launch;
}

Words probe_of(const Options& options, const std::string& host) {
  // Under SLURM, even mpirun starts its daemons through srun.
  const bool is_slurm = runs_on_slurm_hosts(options);
  Words words = is_slurm ? Words{"srun", "--mpi=none"} : mpirun_of(options);
  append(words, is_slurm ? srun_placement({{host}}, 1) : Words{"-H", host});
  append(words, {"-n", "1", "true"});
  return words;
}

std::string mpirun_version() {
  static const std::string text = output_of({"mpirun", "--version"});
  return text.substr(0, text.find('\n'));
}

std::string random_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

}  // namespace halay::supervisor
