#pragma once

#include "core/data/readers/source.h"

namespace halay::readers {

struct Column {
  std::string name;
  /// Holds one value for each row. It is an index into `words` if there are any, and otherwise a
  /// number, with NaN for an empty cell.
  std::vector<double> values;
  std::vector<std::string> words;
};

/// Returns a Source for a table's input columns. There must be at least one column and one row.
/// `remarks` are lines for the log.
SourcePointer table_source(std::vector<Column> columns, std::vector<std::string> remarks);

/// Returns a Source for rows of `width` numbers. Each column is named by its index.
SourcePointer table_source(const std::vector<double>& values, std::int64_t width);

/// Returns the mean and the standard deviation of `values` over `rows`, ignoring NaNs.
Scale scale_of(std::span<const double> values, const Rows& rows);

}  // namespace halay::readers
