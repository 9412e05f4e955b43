#pragma once

#include "core/data/readers/source.h"

namespace halay::readers {

struct Column {
  std::string name;
  /// By row: a number, NaN for an empty cell, or with `words` a place among those.
  std::vector<double> values;
  std::vector<std::string> words;
};

/// The inputs of a table, which has at least one column and one row. `remarks` are for the log.
SourcePointer table_source(std::vector<Column> columns, std::vector<std::string> remarks);

/// The same from rows of `width` numbers, whose columns are named by their number.
SourcePointer table_source(const std::vector<double>& values, std::int64_t width);

/// The mean and the deviation of `values` in `rows`, without NaNs.
Scale scale_of(std::span<const double> values, const Rows& rows);

}  // namespace halay::readers
