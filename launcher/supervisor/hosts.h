#pragma once

#include <string>
#include <vector>

namespace halay::supervisor {

struct Host {
  std::string name;
  int slots = 1;

  bool operator==(const Host&) const = default;
};

using Hosts = std::vector<Host>;

/// Parses hosts separated by commas or line breaks, each as "name", "name:4" or "name slots=4". A #
/// starts a comment. Throws an InputError whose message starts with `source`.
Hosts parse_hosts(const std::string& text, const std::string& source, int default_slots = 1);

/// Returns the nodes of this process's SLURM allocation, with their tasks as slots. Returns none if
/// SLURM does not tell.
Hosts slurm_hosts();

int slots_of(const Hosts& hosts);

/// Formats the hosts as "a:4,b:2".
std::string host_list(const Hosts& hosts);

}  // namespace halay::supervisor
