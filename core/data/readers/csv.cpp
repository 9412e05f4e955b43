#include "core/data/readers/csv.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <set>

#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

constexpr std::size_t kMostCells = 1 << 22;

/// Normalises the spelling of a number. The result has an ASCII minus sign, no plus, currency or
/// percent sign, and '_' in place of every kind of space or apostrophe.
std::string plain_spelling(std::string_view cell) {
  std::string text = folded(cell.starts_with('+') ? cell.substr(1) : cell);
  // Accountants write -5 as (5), or as $(5).
  if (const std::size_t opening = text.find('('); opening < 5 && text.ends_with(')')) {
    text.pop_back();
    text = '-' + text.erase(opening, 1);
  }
  if (text.starts_with("\u2212")) text.replace(0, 3, "-");
  for (const std::string_view sign : {"$", "€", "£", "¥", "₹", "%"}) {
    const std::size_t at = text.find(sign);
    const bool leads = at == (text.starts_with('-') ? 1 : 0);
    if (!leads && !text.ends_with(sign)) continue;
    text = text.substr(0, leads ? at : 0) +
           std::string(trimmed(leads ? text.substr(at + sign.size()) : text.substr(0, at)));
    break;
  }
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter == ' ' || letter == '\''; }, '_');
  return text;
}

/// Returns whether the separator at `at` has 1 to 3 digits before it and exactly 3 after it.
bool groups_thousands(std::string_view text, std::size_t at) {
  const std::size_t before = at == 0 ? 0 : at - 1 - text.find_last_not_of("0123456789", at - 1);
  const std::size_t after =
      std::min(text.find_first_not_of("0123456789", at + 1), text.size()) - at - 1;
  return before >= 1 && before <= 3 && after == 3 && !text.starts_with('0') &&
         !text.starts_with("-0");
}

std::optional<double> whole_text_as_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = error == std::errc() && end == text.data() + text.size();
  return whole && std::abs(value) <= std::numeric_limits<float>::max() ? std::optional(value)
                                                                       : std::nullopt;
}

}  // namespace

bool CsvRows::next() {
  while (!rest_.empty()) {
    read_row();
    if (!has_lines_ || std::any_of(cells_.begin(), cells_.end(),
                                   [](const std::string& cell) { return !cell.empty(); }))
      return true;
  }
  return false;
}

std::function<std::string(std::int64_t)> CsvRows::place_text() const {
  if (has_lines_) return [](std::int64_t line) { return fmt::format("line {}", line); };
  return
      [](std::int64_t line) { return line == 1 ? "the header" : fmt::format("row {}", line - 2); };
}

void CsvRows::read_row() {
  line_ = ++lines_read_;
  cells_.clear();
  for (bool more = true; more;) {
    if (cells_.size() == kMostCells)
      throw TooManyCells(fmt::format("line {} has more than {} cells", line_, kMostCells));
    std::string& cell = cells_.emplace_back();
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (rest_.starts_with('"')) {
      read_quoted(cell);
      if (!read_plain().empty())
        throw InputError(fmt::format("line {}: text follows the closing quote of cell {}", line_,
                                     cells_.size()));
    } else {
      cell = read_plain();
    }
    more = rest_.starts_with(delimiter_);
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest_.size(), 1));
  }
}

void CsvRows::read_quoted(std::string& cell) {
  // A doubled quote is read as the end of one quoted run and the start of the next.
  for (bool first = true; rest_.starts_with('"'); first = false) {
    const std::size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos)
      throw InputError(fmt::format("line {}: a quote is never closed", line_));
    cell += first ? rest_.substr(1, end - 1) : rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
  }
  if (has_lines_) lines_read_ += std::count(cell.begin(), cell.end(), '\n');
  cell = std::string(trimmed(cell));
}

std::string_view CsvRows::read_plain() {
  const auto* end = std::find_if(rest_.begin(), rest_.end(), [&](char letter) {
    return letter == delimiter_ || letter == '\n' || letter == '\r';
  });
  const std::string_view cell(rest_.begin(), end);
  rest_.remove_prefix(cell.size());
  return trimmed(cell);
}

char decimal_mark_in(std::string_view cell) {
  if (cell.find_first_of(".,") == std::string_view::npos) return 0;
  const bool with_point = parse_number(cell, '.').has_value();
  const bool with_comma = parse_number(cell, ',').has_value();
  if (with_point == with_comma) return with_point ? '?' : 0;
  return with_point ? '.' : ',';
}

std::optional<double> parse_number(std::string_view cell, char decimal_mark) {
  if (decimal_mark == '.' || cell.find('.') == std::string_view::npos) {
    if (const std::optional<double> value = whole_text_as_number(cell)) return value;
  }
  if (cell.size() > 400) return std::nullopt;
  const std::string text = plain_spelling(cell);
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  std::string digits;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == decimal_mark) {
      digits += '.';
    } else if (letter != '.' && letter != ',' && letter != '_') {
      digits += letter;
    } else if (digits.find_first_of(".e") != std::string::npos || !groups_thousands(text, at)) {
      return std::nullopt;
    }
  }
  return whole_text_as_number(digits);
}

bool is_missing(std::string_view cell) {
  static const std::set<std::string> marks{"",     "-",       "--",      ".",    "?",  "#n/a",
                                           "<na>", "missing", "n/a",     "n.a.", "na", "nan",
                                           "none", "null",    "unknown", "\\n"};
  return cell.size() < 8 && marks.contains(lower_case(std::string(cell)));
}

}  // namespace halay::readers
