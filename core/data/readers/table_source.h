#pragma once

#include <unordered_map>

#include "core/data/readers/source.h"

namespace halay::readers {

struct Column {
  std::string name;
  /// Holds one value for each row. It is an index into `words` if there are any, and otherwise a
  /// number, with NaN for an empty cell.
  std::vector<double> values;
  std::vector<std::string> words;
  /// The index of each cell's word, by the cell as it is written.
  std::unordered_map<std::string, std::size_t> spellings;
};

/// Returns a Source for a table's input columns. There must be at least one column and one row.
/// `remarks` are lines for the log.
SourcePointer table_source(std::vector<Column> columns, std::vector<std::string> remarks);

/// Returns a Source for rows of `width` numbers. Each column is named by its index.
SourcePointer table_source(const std::vector<double>& values, std::int64_t width);

[[noreturn]] void reject_columns(std::int64_t columns, const Schema& schema);

/// Takes a mean and a standard deviation by Welford's method, which stays accurate even if the mean
/// is large. It ignores NaNs.
class RunningScale {
 public:
  void add(double value);
  Scale result() const;

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// Returns the mean and the standard deviation of `values` over `rows`, ignoring NaNs.
Scale scale_of(std::span<const double> values, const Rows& rows);

}  // namespace halay::readers
