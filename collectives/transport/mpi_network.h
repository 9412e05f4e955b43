#pragma once

#include <string>

// Which network Open MPI takes between hosts.
namespace halay::collectives {

/// Before MPI starts: lets it use a host's InfiniBand port where only Debian's stock
/// settings forbid that, and lets it make shared windows.
void prepare_open_mpi();

/// Once MPI has started: "TCP", "UCX" and so on.
std::string network_name();

/// Once MPI has started: what to do if this host has an active fast port that MPI does not use.
std::string unused_network_advice();

}  // namespace halay::collectives
