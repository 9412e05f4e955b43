#include "launcher/search/trial_processes.h"

#include <csignal>
#include <fstream>
#include <optional>

#include "core/base/checksum.h"

namespace halay::search {
namespace {

/// Returns the rest of the first entry in a process's file that starts with `start`.
std::optional<std::string> entry_in(const Path& file, char separator, const std::string& start) {
  std::ifstream entries(file, std::ios::binary);
  for (std::string entry; std::getline(entries, entry, separator);) {
    if (entry.starts_with(start)) return entry.substr(start.size());
  }
  return std::nullopt;
}

}  // namespace

TrialProcesses::TrialProcesses(const Path& files)
    : mark_("HALAY_TRIAL_MARK=" + checksum_of_text(files.native())) {}

std::vector<pid_t> TrialProcesses::all() const {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos &&
        entry_in(entry.path() / "environ", '\0', mark_))
      found.push_back(std::stoi(name));
  }
  return found;
}

std::vector<pid_t> TrialProcesses::catching(int signal) const {
  std::vector<pid_t> found = all();
  std::erase_if(found, [&](pid_t process) {
    const auto mask = entry_in("/proc/" + std::to_string(process) + "/status", '\n', "SigCgt:");
    return (std::stoull(mask.value_or("0"), nullptr, 16) & (1ULL << (signal - 1))) == 0;
  });
  return found;
}

void TrialProcesses::send(int signal, const std::vector<pid_t>& processes) {
  for (const pid_t process : processes) kill(process, signal);
}

}  // namespace halay::search
