#pragma once

#include <string>

#include "halay/base/errors.h"

namespace halay {

/// Thrown when an optional module or device cannot be used here. The message says why.
class Unavailable : public InputError {
 public:
  using InputError::InputError;
};

/// Loads libhalay_<name>.so, which is never unloaded, and returns its `symbol`. It searches the
/// folders of HALAY_MODULE_PATH if that is set, and otherwise the folder of halay's own libraries.
/// Throws Unavailable, whose message says that the module `needs` a library to be built.
void* module_symbol(const std::string& name, const char* symbol,
                    std::string_view needs = "NVIDIA's libraries");

}  // namespace halay
