#include "core/base/supervision.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/text.h"

namespace halay::supervision {
namespace {

/// SLURM kills the whole step when a task's connection to PMIx closes. This starts a process that
/// keeps this one's sockets open until the rank's shell has ended.
void share_sockets_until_end_of(pid_t shell) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int number = std::stoi(entry.path().filename());
    // Duplicating a descriptor onto itself clears its close-on-exec flag.
    if (number > STDERR_FILENO && entry.is_socket(ignored))
      posix_spawn_file_actions_adddup2(&actions, number, number);
  }
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  // SLURM sends a stop request to all processes of a step.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::array<std::string, 4> words{"tail", fmt::format("--pid={}", shell), "-f", "/dev/null"};
  std::array<char*, 5> line{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  posix_spawnp(nullptr, line[0], &actions, &attributes, line.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

}  // namespace

std::string about(std::string_view kind, std::string_view subject) {
  return std::string(kind) + checksum_of_text(subject);
}

void report(std::string_view event) {
  // The string is never freed, since a process also reports events while it exits.
  static const std::string& mark = *new std::string(
      environment_text(kMarkVariable) ? kMarkStart + *environment_text(kMarkVariable) : "");
  if (mark.empty() || event.empty()) return;
  const auto piece = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  const std::array line{piece(mark), piece(event), piece("\n")};
  [[maybe_unused]] const ssize_t written = writev(STDERR_FILENO, line.data(), line.size());
}

bool happened_earlier(const std::string& event) {
  const std::vector<std::string> events =
      split_list(environment_text(kEarlierVariable).value_or(""), ' ');
  return std::find(events.begin(), events.end(), event) != events.end();
}

void hide_death_from_launcher() {
  const auto shell = static_cast<pid_t>(environment_integer(kShellVariable).value_or(0));
  if (shell <= 0) return;
  static std::once_flag once;
  std::call_once(once, [shell] {
    // The shell takes this signal as the request to outlive a rank that fails.
    kill(shell, SIGURG);
    // The launcher knows only the shell, and could not end a rank that has lost it.
    if (getppid() == shell) prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (environment_text("PMIX_NAMESPACE").value_or("").starts_with("slurm."))
      share_sockets_until_end_of(shell);
  });
}

}  // namespace halay::supervision
