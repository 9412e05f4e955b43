#pragma once

#include <spdlog/fmt/fmt.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "halay/base/clock.h"

// These helpers format messages. Public headers must not include this file, so that users' builds
// need no fmt.
namespace halay {

/// Formats a count with its noun, as in "1 rank" or "3 ranks".
std::string counted(std::int64_t count, std::string_view noun);

/// Joins the names as "a, b or c".
std::string alternatives(const std::vector<std::string>& names);

/// Joins the names as "a, b, c". Of more than `most`, it keeps only the first and last few: "a, b,
/// ..., y, z".
std::string abridged(const std::vector<std::string>& names, std::size_t most);

/// Splits a list such as "a, b,c", trims spaces from each item, and drops empty items.
std::vector<std::string> split_list(std::string_view list, char separator = ',');

/// Lays the rows out as a table, without a line break at its end.
std::string in_columns(const std::vector<std::vector<std::string>>& rows);

/// Formats a duration as "0:07", "12:30" or "1:02:03".
std::string duration_text(Seconds duration);

/// Escapes control characters and invalid UTF-8 as \xNN, so that a name from a user's file can
/// neither break a line nor control a terminal.
std::string printable(std::string_view text);

}  // namespace halay
