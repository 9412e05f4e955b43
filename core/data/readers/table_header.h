#pragma once

#include "core/data/readers/csv.h"
#include "core/data/readers/readers.h"

// The InputErrors thrown here do not name the file.
namespace halay::readers {

/// Where a table's rows start, and which of its columns are used.
struct TableHeader {
  /// Finds the delimiter and the header, and in it the columns that `request` needs.
  TableHeader(std::string_view text, const Request& request);

  /// The first call of `rows.next()` gives the first row of data.
  CsvRows rows;
  /// The columns' names. A column that the saved weights know has their spelling of its name.
  std::vector<std::string> names;
  bool is_headerless = false;
  std::string label;
  std::optional<std::size_t> label_column;
  /// The indices of the input columns. With `follows_weights`, they are in the weights' order.
  std::vector<std::size_t> inputs;
  /// True if saved weights say which columns are the inputs.
  bool follows_weights = false;
  /// The columns that the saved weights do not take, and that the user has not dropped.
  std::vector<std::string> unused;

 private:
  void find_names(std::string_view text, const Request& request);
  void choose_columns(const Request& request);
};

/// Returns whether `name` is a usual name for a row index or id, such as "Id" or "Unnamed: 0".
bool is_named_like_index(const std::string& name);

}  // namespace halay::readers
