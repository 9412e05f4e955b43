#pragma once

#include "core/backends/cuda/team_reduce.h"

namespace halay::cuda {

/// A team sums 32 neighbouring columns, which it reads together, over one part of the rows.
/// `term(row, column)` gives a Value, and `store(part, column, sum)` takes the result.
template <class Value, class Term, class Store>
struct SumColumns {
  using Shared = Slots<Value>;
  static constexpr int kColumns = 32;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t parts;
  Term term;
  Store store;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t index) const {
    const std::int64_t part = index % parts;
    const std::int64_t first = index / parts * kColumns;
    const Range own = share_of(rows, parts, part);
    team.each([&](int thread) {
      const std::int64_t column = first + thread % kColumns;
      Value sum{};
      const std::int64_t end = column < columns ? own.end : 0;
      HALAY_UNROLL_SOME
      for (std::int64_t row = own.begin + thread / kColumns; row < end;
           row += Team::kThreads / kColumns) {
        sum = sum + term(row, column);
      }
      slots[thread] = sum;
    });
    fold(team, slots, kColumns);
    team.each([&](int thread) {
      if (thread < kColumns && first + thread < columns) store(part, first + thread, slots[thread]);
    });
  }
};

template <class Value>
struct Table {
  Value* values;
  std::int64_t columns;

  HALAY_DEVICE Value operator()(std::int64_t row, std::int64_t column) const {
    return values[row * columns + column];
  }
  HALAY_DEVICE void operator()(std::int64_t row, std::int64_t column, Value value) const {
    values[row * columns + column] = value;
  }
};

/// Sums a tall matrix in two launches, so that enough teams have work.
template <class Value>
class ColumnSummer {
 public:
  ColumnSummer(const ops::Operand& matrix, WorkspaceClaim& claim, cudaStream_t stream)
      : columns_(matrix.channels()),
        rows_(matrix.elements() / columns_),
        parts_(std::min<std::int64_t>(divide_up(rows_, 256), 512)),
        partial_(claim.take<Value>(parts_ * columns_)),
        stream_(stream) {}

  template <class Term, class Store>
  void operator()(const Term& term, const Store& store) const {
    if (parts_ == 1) return pass(rows_, 1, term, store);
    const Table<Value> table{partial_.get(), columns_};
    pass(rows_, parts_, term, table);
    pass(parts_, 1, table, store);
  }

  std::int64_t rows() const { return rows_; }

 private:
  template <class Term, class Store>
  void pass(std::int64_t rows, std::int64_t parts, const Term& term, const Store& store) const {
    using Body = SumColumns<Value, Term, Store>;
    launch_teams(divide_up(columns_, Body::kColumns) * parts,
                 Body{rows, columns_, parts, term, store}, stream_);
  }

  std::int64_t columns_;
  std::int64_t rows_;
  std::int64_t parts_;
  Scratch<Value> partial_;
  cudaStream_t stream_;
};

}  // namespace halay::cuda
