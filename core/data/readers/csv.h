#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The syntax of CSV as spreadsheets write it. Errors are InputErrors without the file's name.
#include "halay/base/errors.h"

namespace halay::readers {

class TooManyCells : public InputError {
 public:
  using InputError::InputError;
};

/// Splits text into rows of cells, each without its quotes and its outer spaces.
class CsvRows {
 public:
  CsvRows(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// Moves to the next row that is not blank. Returns false at the end.
  bool next();

  const std::vector<std::string>& cells() const { return cells_; }
  /// Where the row starts, counted from 1.
  std::int64_t line() const { return line_; }
  char delimiter() const { return delimiter_; }
  /// A copy that is cheap to make, and goes on from the same place.
  CsvRows without_cells() const {
    CsvRows copy(rest_, delimiter_);
    copy.lines_read_ = lines_read_;
    return copy;
  }

 private:
  void read_row();
  void read_quoted(std::string& cell);
  std::string_view read_plain();

  std::string_view rest_;
  char delimiter_;
  std::vector<std::string> cells_;
  std::int64_t line_ = 0;
  std::int64_t lines_read_ = 0;
};

/// The decimal mark that a cell shows for certain: '.' or ','; or 0 if it has none or is no number.
/// "1,234" could be either; that gives '?'.
char decimal_mark_in(std::string_view cell);

/// A finite number, perhaps with its thousands grouped or a sign for currency or percent; or true
/// or false.
std::optional<double> parse_number(std::string_view cell, char decimal_mark);

/// Whether the cell is empty, or holds a usual way to write that, such as "NA" or "?".
bool is_missing(std::string_view cell);

}  // namespace halay::readers
