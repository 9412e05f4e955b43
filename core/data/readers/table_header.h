#pragma once

#include "core/data/readers/csv.h"
#include "core/data/readers/readers.h"

// The InputErrors thrown here do not name the file.
namespace halay::readers {

/// Where a table's rows start, and which of its columns are used.
struct TableHeader {
  /// Finds the delimiter and the header, and in it the columns that `request` needs. Without
  /// `has_lines`, the text is as CsvRows::of_records takes it.
  TableHeader(std::string_view text, const Request& request, bool has_lines);

  /// The first call of `rows.next()` gives the first row of data.
  CsvRows rows;
  /// The columns' names. A column that the saved weights know has their spelling of its name.
  std::vector<std::string> names;
  bool is_headerless = false;
  std::string label;
  /// This is empty if labels are not requested.
  std::vector<std::size_t> label_columns;
  std::optional<std::size_t> id_column;
  /// The indices of the input columns. With `follows_weights`, they are in the weights' order.
  std::vector<std::size_t> inputs;
  /// True if saved weights say which columns are the inputs.
  bool follows_weights = false;
  /// The columns that the saved weights do not take, and that the user has not dropped.
  std::vector<std::string> unused;

 private:
  void find_names(std::string_view text, const Request& request);
  void name_by_number(const Request& request);
  void choose_columns(const Request& request);
  void find_id(const Request& request);
  void order_labels_like(const std::vector<std::string>& targets);
  /// Takes a column out of those that are left. Throws InputError, with `hint`, if there is none.
  std::size_t take(const std::string& name, std::string_view hint);
  /// Joins the parts of a list again where a column's name has a comma in it.
  std::vector<std::string> names_among(std::span<const std::string> parts) const;

  /// The columns that have no use yet, by their keys.
  std::map<std::string, std::size_t> left_;
};

/// Returns whether `name` is a usual name for a row index or id, such as "Id" or "Unnamed: 0".
bool is_named_like_index(const std::string& name);

}  // namespace halay::readers
