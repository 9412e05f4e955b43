#pragma once

#include <string>
#include <vector>

#include "launcher/settings/setting_list.h"

namespace halay {

// These functions give the list of settings in the forms that its users need.

const std::vector<Setting>& all_settings();

/// Returns null if there is no such setting.
const Setting* find_setting(const std::string& name);

/// Returns a setting's flag, with the default in its help, for any command that takes it.
Flag flag_of(const std::string& name);

FlagGroup flag_group(const std::string& title);

std::vector<FlagGroup> train_flags();

/// Returns the pairs of settings that decide one thing, as `Flags::add_defaults` takes them.
Alternatives alternative_settings();

/// Replaces each --no-NAME switch with a value for NAME. Throws InputError if both are on.
Flags without_negations(Flags flags);

/// Returns the manual's tables of all settings, in Markdown.
std::string settings_tables();

}  // namespace halay
