#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "halay/base/clock.h"
#include "halay/base/path.h"

namespace halay::supervisor {

using Words = std::vector<std::string>;

/// A child process. It has its own process group, so that a terminal's Ctrl-C reaches only the
/// supervisor. It gets SIGTERM if the supervisor dies.
class Process {
 public:
  /// Selects the child's streams that `take_output` returns. The child inherits the other streams
  /// from the supervisor.
  enum class Capture : std::uint8_t { kNothing, kOutput, kErrors, kBoth };

  enum class Input : std::uint8_t {
    kNothing,
    /// The child inherits the supervisor's standard input.
    kShared,
    /// The child reopens the supervisor's input file at the same offset, so the supervisor's offset
    /// does not move.
    kSameFile
  };

  /// Sets a child apart from this process: it inherits no variable and no further descriptor.
  struct Isolation {
    /// Each entry is NAME=value.
    Words environment;
    /// The child's standard error is appended to this file.
    Path errors;
  };

  /// Throws InputError if the command cannot be started.
  explicit Process(const Words& command, Capture capture = Capture::kNothing,
                   Input input = Input::kNothing, const Isolation* isolation = nullptr);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Returns the exit status once the child has ended. As in a shell, death by a signal gives 128
  /// plus the signal's number.
  std::optional<int> status();
  Seconds age() const { return started_.elapsed(); }

  /// Returns the output that the child has written since the last call. Never blocks.
  std::string take_output() const;

  /// Returns when there is output, or after `limit`.
  void await_output(Seconds limit) const;

  /// Returns whether all output has been taken, and no process is left that could write more.
  bool output_has_ended() const;

  void signal(int number) const;
  /// Signals the child's process group, which may outlive the child.
  void signal_group(int number) const;
  /// Kills the child's process group, and waits for the child.
  void kill();

 private:
  pid_t id_ = 0;
  int output_ = -1;
  std::optional<int> status_;
  Stopwatch started_;
};

/// Returns all that a short command prints, or "" if it cannot be run.
std::string output_of(const Words& command);

bool is_variable_name(std::string_view text);

/// Quotes `text` as one word for a POSIX shell.
std::string shell_quoted(const std::string& text);

}  // namespace halay::supervisor
