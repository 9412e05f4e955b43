#pragma once

#include <string>

// These functions choose and report the network that Open MPI uses between hosts.
namespace halay::collectives {

/// Lets Open MPI create shared windows, and use an InfiniBand port if only Debian's default
/// settings forbid that. Call it before MPI starts.
void prepare_open_mpi();

/// Returns the network in use, such as "TCP" or "UCX". MPI must have started.
std::string network_name();

/// Returns advice if this host has an active InfiniBand or RoCE port that MPI does not use, and
/// otherwise "". MPI must have started.
std::string unused_network_advice();

}  // namespace halay::collectives
