#include "core/base/supervision.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/text.h"

namespace halay::supervision {

std::string about(std::string_view kind, std::string_view subject) {
  return std::string(kind) + Checksum().add(std::as_bytes(std::span(subject))).text();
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

}  // namespace halay::supervision
