#include "core/base/interrupts.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <string_view>

namespace halay {

namespace {

using Clock = std::chrono::steady_clock;

/// Interrupts within this time count as one, since `timeout` and other wrappers send the same
/// interrupt both to their child and to its process group.
constexpr std::chrono::milliseconds kDuplicateWindow{500};

std::atomic<Clock::time_point>& first_interrupt() {
  static constinit std::atomic<Clock::time_point> time;
  return time;
}

}  // namespace

bool note_interrupt() {
  const Clock::time_point now = Clock::now();
  Clock::time_point earlier;
  if (!first_interrupt().compare_exchange_strong(earlier, now))
    return now - earlier > kDuplicateWindow;
  constexpr std::string_view kNotice = "\nsaving, then stopping; Ctrl-C again stops at once\n";
  const int saved_errno = errno;
  // The same Ctrl-C may have ended a `tee` that reads the log, and SIGPIPE must not prevent the
  // save.
  (void)std::signal(SIGPIPE, SIG_IGN);
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
  errno = saved_errno;
  return false;
}

bool forget_interrupts() { return first_interrupt().exchange({}) != Clock::time_point(); }

}  // namespace halay
