#pragma once

#include <nanobind/nanobind.h>

namespace halay::python {

/// Binds the functions that concern the whole process: its launcher, its signals and its exit.
void bind_process(nanobind::module_& module);

}  // namespace halay::python
