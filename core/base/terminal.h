#pragma once

namespace halay {

/// Returns the width of the terminal that standard error reaches, directly or through an mpirun on
/// this host. Returns 0 for a file, a pipe, or a terminal that cannot redraw a line.
int terminal_columns();

}  // namespace halay
