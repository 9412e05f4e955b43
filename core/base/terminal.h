#pragma once

namespace halay {

/// The width of the terminal on which standard error ends up, also by way of mpirun on this host.
/// 0 when it goes to a file, a pipe or a terminal that cannot redraw a line.
int terminal_columns();

}  // namespace halay
