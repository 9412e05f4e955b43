#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "halay/base/clock.h"

namespace halay::supervisor {

using Words = std::vector<std::string>;

/// A child, in a process group of its own so that a terminal's Ctrl-C reaches only the supervisor.
/// It gets SIGTERM if the supervisor dies.
class Process {
 public:
  /// Which of the child's streams come to `take_output`. The others are the supervisor's own.
  enum class Capture : std::uint8_t { kNothing, kOutput, kErrors, kBoth };

  enum class Input : std::uint8_t {
    kNothing,
    /// The supervisor's own.
    kShared,
    /// The same file from the same place, but the supervisor's own place in it stays.
    kSameFile
  };

  /// Throws InputError if it cannot be started.
  explicit Process(const Words& command, Capture capture = Capture::kNothing,
                   Input input = Input::kNothing);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// As a shell gives it, once it has ended.
  std::optional<int> status();
  Seconds age() const { return started_.elapsed(); }

  /// What it has written since the last call. Never blocks.
  std::string take_output() const;

  /// Returns when there is output, or after `limit`.
  void await_output(Seconds limit) const;

  void signal(int number) const;
  /// Kills it and its group, and waits for it.
  void kill();

 private:
  pid_t id_ = 0;
  int output_ = -1;
  std::optional<int> status_;
  Stopwatch started_;
};

bool is_variable_name(std::string_view text);

/// As one word for a POSIX shell.
std::string shell_quoted(const std::string& text);

}  // namespace halay::supervisor
