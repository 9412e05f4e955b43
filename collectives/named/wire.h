#pragma once

#include <string>
#include <vector>

#include "collectives/named/ledger.h"

namespace halay::collectives {

/// A rank's notices of one round as a message, which is empty for none.
std::string encode(const std::vector<Notice>& notices);
std::vector<SharedNotice> decode(const std::string& message);

}  // namespace halay::collectives
