#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "halay/base/path.h"

namespace halay::search {

/// The processes of a command's trial on this host. They are known by a variable that they inherit,
/// since launchers and tools such as `timeout` leave the command's process group.
class TrialProcesses {
 public:
  /// `files` is the absolute path of the trial's own folder, which no other trial shares.
  explicit TrialProcesses(const Path& files);

  /// Returns the NAME=value entry that the command's environment must have.
  const std::string& mark() const { return mark_; }

  std::vector<pid_t> all() const;
  /// Returns those that have a handler for the signal.
  std::vector<pid_t> catching(int signal) const;

  static void send(int signal, const std::vector<pid_t>& processes);

 private:
  std::string mark_;
};

}  // namespace halay::search
