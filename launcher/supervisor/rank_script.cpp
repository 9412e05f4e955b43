#include "launcher/supervisor/rank_script.h"

#include <unistd.h>

#include <filesystem>

#include "core/base/supervision.h"
#include "core/base/text.h"

namespace halay::supervisor {
namespace {

constexpr std::string_view kRank = "${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}";

/// Returns shell code with which rank 0 opens the supervisor's input pipe. On another host it makes
/// the input unreadable, so that a reader gets an error instead of an empty input.
std::string open_shared_pipe_script() {
  const std::string pipe = fmt::format("/proc/{}/fd/0", getpid());
  return fmt::format(
      R"sh(if [ {0} != 0 ]; then :; elif [ "$(readlink {1})" = {2} ]; then exec <{1}; )sh"
      "else exec 0>/dev/null; fi\n",
      kRank, pipe, shell_quoted(std::filesystem::read_symlink(pipe)));
}

/// Returns shell code that copies a rank's standard output and error to its log file. Both streams
/// still reach the launcher. If the folder is full or cannot be created, the job runs on without
/// the copy.
std::string copy_to_log_script(const std::string& folder, int attempt) {
  constexpr std::string_view kCopy = R"(trap "" USR1 TERM; tee -a "$log")";
  // The events are filtered out of the log file.
  constexpr std::string_view kCopyErrors =
      R"(trap "" USR1 TERM; tee -p >(sed -u '/^\x1E/d' >>"$log"))";
  return fmt::format(
      "mkdir -p {0}; log={0}/rank-{1}.log; echo launch {2} on $HOSTNAME >>\"$log\"\n"
      "exec > >({3}) 2> >({4} >&2)\n",
      shell_quoted(std::filesystem::absolute(folder)), kRank, attempt, kCopy, kCopyErrors);
}

/// Returns shell code that reports `event`, in which the shell expands variables.
std::string report_script(std::string_view event) {
  return fmt::format("printf '{}%s\\n' \"${{{}}}{}\" >&2\n", supervision::kMarkStart,
                     supervision::kMarkVariable, event);
}

/// Returns shell code that reports every ten seconds, from the background, until the shell exits.
std::string heartbeat_script() {
  return fmt::format(
      "(trap '' TERM USR1; trap 'kill -KILL $!; exit' ALRM\n"
      "while kill -0 $$ 2>/dev/null; do sleep 10 2>/dev/null & wait $!\n{}done) >/dev/null &\n"
      "trap \"kill -ALRM $! 2>/dev/null\" EXIT\n",
      report_script(supervision::kAlive));
}

/// Returns shell code that runs `halay_command` as a child. Launchers signal both processes, and
/// the shell leaves it to the command to act. SIGURG comes from `hide_death_from_launcher`.
std::string run_and_report_script(const Launch& launch) {
  constexpr std::string_view kLinger = R"sh(case $halay_lingers$halay_status in
  yes0 | yes75) ;;
  yes*) trap '' USR1; exec sleep 7200 ;;
esac
exit $halay_status)sh";
  return fmt::format(
      "export {}=$$; halay_lingers=; trap halay_lingers=yes URG; trap : ALRM INT TERM USR1 USR2\n"
      "{}(halay_command); halay_status=$?\n{}{}",
      supervision::kShellVariable, launch.longest_silence ? heartbeat_script() : "",
      report_script(fmt::format("{}$halay_status {} $(uname -n)", supervision::kEnded, kRank)),
      launch.recovers ? "exit 0" : kLinger);
}

}  // namespace

std::string rank_script(const Options& options, Input input, int attempt, const Launch& launch) {
  std::string command = "exec";
  for (const std::string& word : options.command) command += ' ' + shell_quoted(word);
  const std::string is_unmarked = fmt::format("[ -z \"${}\" ]", supervision::kMarkVariable);
  std::string script = is_unmarked + " || " + report_script(supervision::kStarted);
  if (input == Input::kSharedPipe) script += open_shared_pipe_script();
  if (!options.log_folder.empty()) script += copy_to_log_script(options.log_folder, attempt);
  // The command is given once, since the size of the script's variable is limited.
  script += fmt::format("halay_command() {{ {}; }}\n{} && halay_command\n", command, is_unmarked);
  return script + run_and_report_script(launch);
}

}  // namespace halay::supervisor
