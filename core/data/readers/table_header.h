#pragma once

#include "core/data/readers/csv.h"
#include "core/data/readers/readers.h"

// Errors are InputErrors without the file's name.
namespace halay::readers {

/// Where a table's rows start, and which of its columns are used.
struct TableHeader {
  /// Finds the delimiter and the header, and in it the columns that `request` needs.
  TableHeader(std::string_view text, const Request& request);

  /// Its `next` gives the first row of data.
  CsvRows rows;
  /// For a column that the weights know, as they spell it.
  std::vector<std::string> names;
  bool is_headerless = false;
  std::string label;
  std::optional<std::size_t> label_column;
  /// In the order of the weights' columns, if those are known.
  std::vector<std::size_t> inputs;
  /// Whether they are.
  bool follows_weights = false;
  /// Columns that are neither among the weights' nor dropped.
  std::vector<std::string> unused;

 private:
  void find_names(std::string_view text, const Request& request);
  void choose_columns(const Request& request);
};

/// Whether a column is named as one that only tells rows apart, such as "Id" or "Unnamed: 0".
bool is_named_like_index(const std::string& name);

}  // namespace halay::readers
