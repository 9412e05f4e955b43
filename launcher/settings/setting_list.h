#pragma once

#include <vector>

#include "launcher/settings/setting.h"

namespace halay {

/// The titles of the groups that other commands share with `train`.
inline constexpr const char* kReadingGroup = "Reading the data";
inline constexpr const char* kJobGroup = "Device and communication";

/// Returns every setting of `train`, in the order of its help.
const std::vector<SettingGroup>& setting_groups();

}  // namespace halay
