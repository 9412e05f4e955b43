#pragma once

#include <string>
#include <string_view>

namespace halay {

inline bool looks_like_formula(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos &&
         std::string_view("=+-@").find(text[start]) != std::string_view::npos;
}

/// Quotes a user's text as one cell of a CSV file. Text that a spreadsheet would run as a formula
/// gets an apostrophe in front.
inline std::string csv_cell(std::string_view text) {
  std::string cell = looks_like_formula(text) ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  // Semicolons are quoted too, because spreadsheets in some locales split cells at them.
  return cell.find_first_of("\",;\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace halay
