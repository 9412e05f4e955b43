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

}  // namespace

std::string rank_script(const Options& options, Input input, int attempt) {
  std::string script =
      fmt::format("[ -z \"${0}\" ] || printf '{1}%s{2}\\n' \"${0}\" >&2\n",
                  supervision::kMarkVariable, supervision::kMarkStart, supervision::kStarted);
  if (input == Input::kSharedPipe) script += open_shared_pipe_script();
  if (!options.log_folder.empty()) script += copy_to_log_script(options.log_folder, attempt);
  script += "exec";
  for (const std::string& word : options.command) script += ' ' + shell_quoted(word);
  return script;
}

}  // namespace halay::supervisor
