#pragma once

#include <string>

#include "halay/comm/communicator.h"

namespace halay {

/// Prints a line on standard output. Throws Error if that fails.
void print_result(const std::string& line);

/// Prints the line on rank 0 only.
void print_result(const Communicator& world, const std::string& line);

}  // namespace halay
