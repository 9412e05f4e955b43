#include "launcher/supervisor/hosts.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/process.h"

namespace halay::supervisor {
namespace {

/// The check is strict because the name goes on ssh's command line, where other characters could be
/// read as an option or a command.
bool is_host_name(const std::string& name) {
  return !name.empty() && name[0] != '-' && name.find("@-") == std::string::npos &&
         std::all_of(name.begin(), name.end(), [](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  std::string_view(".-_@").find(static_cast<char>(letter)) !=
                      std::string_view::npos;
         });
}

Host parse_host(const std::string& entry, const std::string& location, int default_slots) {
  std::istringstream words(entry);
  Host host;
  words >> host.name;
  std::string slots = std::to_string(default_slots);
  if (const std::size_t colon = host.name.find(':'); colon != std::string::npos) {
    slots = host.name.substr(colon + 1);
    host.name.resize(colon);
  }
  bool understood = is_host_name(host.name);
  for (std::string word; words >> word;) {
    if (word.starts_with("slots=")) slots = word.substr(6);
    understood = understood && (word.starts_with("slots=") || word.starts_with("max_slots=") ||
                                word.starts_with("max-slots="));
  }
  const auto [end, error] = std::from_chars(slots.data(), slots.data() + slots.size(), host.slots);
  if (understood && error == std::errc() && end == slots.data() + slots.size() && host.slots >= 1 &&
      host.slots <= 4096)
    return host;
  throw InputError(fmt::format("{}: {} is not a host, such as node1:4 or node1 slots=4", location,
                               quoted_start(entry)));
}

}  // namespace

Hosts parse_hosts(const std::string& text, const std::string& source, int default_slots) {
  Hosts hosts;
  std::istringstream lines(text);
  const char line_end = text.find('\n') == std::string::npos ? '\r' : '\n';
  int number = 0;
  for (std::string line; std::getline(lines, line, line_end);) {
    const std::string location = text.find(line_end) == std::string::npos
                                     ? source
                                     : fmt::format("{}: line {}", source, ++number);
    for (const std::string& entry : split_list(line.substr(0, line.find('#')))) {
      if (trimmed(entry).empty()) continue;
      const Host host = parse_host(std::string(trimmed(entry)), location, default_slots);
      const auto same = std::find_if(hosts.begin(), hosts.end(),
                                     [&](const Host& other) { return other.name == host.name; });
      (same == hosts.end() ? hosts.emplace_back(Host{host.name, 0}) : *same).slots += host.slots;
    }
  }
  return hosts;
}

Hosts slurm_hosts() {
  const std::string nodes = environment_text("SLURM_JOB_NODELIST").value_or("");
  const Words names = split_list(output_of({"scontrol", "show", "hostnames", nodes}), '\n');
  Hosts hosts;
  // The tasks are a list such as 4(x2),3.
  for (const std::string& part :
       split_list(environment_text("SLURM_TASKS_PER_NODE").value_or(""))) {
    int slots = 0;
    int count = 1;
    std::istringstream text(part);
    if (text >> slots; text.peek() == '(') text.ignore(2) >> count;
    for (; count > 0 && hosts.size() < names.size(); --count)
      hosts.push_back({names[hosts.size()], slots});
  }
  return hosts;
}

int slots_of(const Hosts& hosts) {
  int slots = 0;
  for (const Host& host : hosts) slots += host.slots;
  return slots;
}

std::string host_list(const Hosts& hosts) {
  std::string list;
  for (const Host& host : hosts)
    list += fmt::format("{}{}:{}", list.empty() ? "" : ",", host.name, host.slots);
  return list;
}

}  // namespace halay::supervisor
