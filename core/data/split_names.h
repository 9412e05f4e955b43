#pragma once

#include <string>

#include "halay/base/path.h"

namespace halay {

enum class Role : std::uint8_t { kTrain, kValidation, kTest, kUnnamed };

/// Returns the split that a word in lower case names, such as "val".
Role role_of_word(const std::string& word);

/// A word in a file's name, or in that of a folder above it, may name its split.
Role role_in(const Path& relative);

}  // namespace halay
