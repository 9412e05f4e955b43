#pragma once

#include <spdlog/fmt/fmt.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "halay/base/clock.h"

// Helpers for messages. Only source files include this, which keeps fmt out of users' builds.
namespace halay {

/// "1 rank", "3 ranks".
std::string counted(std::int64_t count, std::string_view noun);

/// "a, b or c".
std::string alternatives(const std::vector<std::string>& names);

/// "a, b, c", or beyond `most` the first and the last: "a, b, ..., y, z".
std::string abridged(const std::vector<std::string>& names, std::size_t most);

/// The items of "a, b,c", without their outer spaces. Empty ones are left out.
std::vector<std::string> split_list(std::string_view list, char separator = ',');

/// "0:07", "12:30", "1:02:03".
std::string duration_text(Seconds duration);

/// `text` with control characters and bytes that are not UTF-8 spelled as \xNN, so that a name
/// from a user's file can neither break a line nor drive a terminal.
std::string printable(std::string_view text);

}  // namespace halay
