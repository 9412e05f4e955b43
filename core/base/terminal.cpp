#include "core/base/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/base/environment.h"

namespace halay {
namespace {

int columns_of(int descriptor) {
  constexpr int kAssumedColumns = 80;
  if (isatty(descriptor) == 0) return 0;
  winsize size{};
  const bool known = ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? size.ws_col : kAssumedColumns;
}

/// mpirun reads a rank's standard error from a pipe and copies it to its own.
int columns_behind_mpirun() {
  std::error_code ignored;
  if (!std::filesystem::is_fifo("/proc/self/fd/2", ignored)) return 0;
  const std::string parent = "/proc/" + std::to_string(getppid());
  std::string name;
  std::ifstream(parent + "/comm") >> name;
  if (!name.starts_with("mpirun") && !name.starts_with("mpiexec") && name != "prterun") return 0;

  const std::string parent_stderr = parent + "/fd/2";
  if (!std::filesystem::is_character_file(parent_stderr, ignored)) return 0;
  const int descriptor = open(parent_stderr.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int columns = columns_of(descriptor);
  close(descriptor);
  return columns;
}

}  // namespace

int terminal_columns() {
  if (environment_text("TERM") == "dumb") return 0;
  const int columns = columns_of(STDERR_FILENO);
  if (columns > 0) return columns;
  // `halay run` reads the launcher's standard error, and says how wide its own is.
  return static_cast<int>(
      environment_integer("HALAY_TERMINAL_COLUMNS").value_or(columns_behind_mpirun()));
}

}  // namespace halay
