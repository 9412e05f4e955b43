#pragma once

#include "launcher/cli/flags.h"

namespace halay::cli {

std::vector<FlagGroup> train_flags();

}  // namespace halay::cli
