#pragma once

#include <string>

#include "halay/base/errors.h"

namespace halay {

/// An optional part cannot be used here. The message says why.
class Unavailable : public InputError {
 public:
  using InputError::InputError;
};

/// Loads libhalay_<name>.so for good, and returns its `symbol`. Modules are looked for in the
/// folders of HALAY_MODULE_PATH, or else beside halay's own libraries. Throws Unavailable.
void* module_symbol(const std::string& name, const char* symbol);

}  // namespace halay
