#pragma once

#include "launcher/settings/flags.h"

namespace halay {

std::vector<FlagGroup> train_flags();
/// As `Command::rivals` has them.
std::vector<std::vector<std::string>> rival_train_flags();

}  // namespace halay
