#pragma once

#include <filesystem>

namespace halay {

using Path = std::filesystem::path;

}  // namespace halay
