#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

// This header parses CSV as spreadsheets write it. Its InputErrors do not name the file.
#include "halay/base/errors.h"

namespace halay::readers {

class TooManyCells : public InputError {
 public:
  using InputError::InputError;
};

/// Splits text into rows of cells, and strips each cell's quotes and surrounding spaces.
class CsvRows {
 public:
  CsvRows(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// Takes text that was made from a file without lines. It has commas, the header first, and no
  /// row that is to be skipped.
  static CsvRows of_records(std::string_view text) {
    CsvRows rows(text, ',');
    rows.has_lines_ = false;
    return rows;
  }

  /// Moves to the next row that is not blank. Returns false at the end.
  bool next();

  const std::vector<std::string>& cells() const { return cells_; }
  /// Returns the line on which the current row starts, counted from 1.
  std::int64_t line() const { return line_; }
  /// Returns a function that turns a `line` into a text such as "line 7".
  std::function<std::string(std::int64_t)> place_text() const;
  std::string place() const { return place_text()(line_); }
  bool has_lines() const { return has_lines_; }
  char delimiter() const { return delimiter_; }
  /// Returns a reader that continues from the same position. It is cheap, as it copies no cells.
  CsvRows without_cells() const {
    CsvRows copy(rest_, delimiter_);
    copy.lines_read_ = lines_read_;
    copy.has_lines_ = has_lines_;
    return copy;
  }

 private:
  void read_row();
  void read_quoted(std::string& cell);
  std::string_view read_plain();

  std::string_view rest_;
  char delimiter_;
  std::vector<std::string> cells_;
  bool has_lines_ = true;
  std::int64_t line_ = 0;
  std::int64_t lines_read_ = 0;
};

/// Returns the decimal mark that the cell must be using, '.' or ','. Returns '?' if either is
/// possible, as in "1,234", and 0 if the cell has no mark or is not a number.
char decimal_mark_in(std::string_view cell);

/// Parses a finite number, which may have thousands separators and a currency or percent sign.
/// "true" and "false" parse as 1 and 0.
std::optional<double> parse_number(std::string_view cell, char decimal_mark);

/// Returns whether the cell is empty, or holds a common marker for a missing value, such as "NA" or
/// "?".
bool is_missing(std::string_view cell);

}  // namespace halay::readers
