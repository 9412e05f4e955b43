#pragma once

#include "launcher/cli/flags.h"

namespace halay::cli {

std::vector<FlagGroup> train_flags();
/// As `Command::rivals` has them.
std::vector<std::vector<std::string>> rival_train_flags();

}  // namespace halay::cli
