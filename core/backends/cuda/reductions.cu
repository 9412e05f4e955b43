#include "core/backends/cuda/team_reduce.h"

namespace halay::cuda {
namespace {

/// A team sums 32 neighbouring columns, which it reads together, over one part of the rows.
/// `term(index)` gives a Value, and `store(part, column, sum)` takes the result.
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
      for (std::int64_t row = own.begin + thread / kColumns; row < own.end && column < columns;
           row += Team::kThreads / kColumns) {
        sum = sum + term(row * columns + column);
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

  HALAY_DEVICE Value operator()(std::int64_t index) const { return values[index]; }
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

struct StoreRowSum {
  float* sum;
  bool add;

  HALAY_DEVICE void operator()(std::int64_t /*part*/, std::int64_t column, float value) const {
    sum[column] = add ? sum[column] + value : value;
  }
};

struct Moments {
  double plain;
  double products;

  HALAY_DEVICE Moments operator+(const Moments& other) const {
    return {plain + other.plain, products + other.products};
  }
};

struct MomentsOf {
  const float* left;
  const float* right;

  HALAY_DEVICE Moments operator()(std::int64_t i) const {
    return {left[i], static_cast<double>(left[i]) * right[i]};
  }
};

struct StoreMoments {
  double* sums;
  std::int64_t channels;
  std::int64_t count;

  HALAY_DEVICE void operator()(std::int64_t /*part*/, std::int64_t c, Moments moments) const {
    sums[c] = moments.plain;
    sums[channels + c] = moments.products;
    if (c == 0) sums[2 * channels] = static_cast<double>(count);
  }
};

struct Clear {
  float* values;

  HALAY_DEVICE void operator()(std::int64_t i) const { values[i] = 0; }
};

/// The threads of an id's first use add up all of its uses, which needs no atomics. The work grows
/// with the square of the ids in a batch, and not with the table.
struct SumUses {
  kernels::Ids ids;
  std::int64_t count;
  const float* above;

  std::int64_t width;
  float* table;

  HALAY_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t own = i / width;
    const std::int64_t id = ids.row(own);
    if (id < 0) return;
    for (std::int64_t use = 0; use < own; ++use) {
      if (ids.row(use) == id) return;
    }
    float sum = 0;
    for (std::int64_t use = own; use < count; ++use) {
      if (ids.row(use) == id) sum += above[use * width + i % width];
    }
    table[id * width + i % width] += sum;
  }
};

/// One thread for each lane of each block; see kNormBlockElements.
struct SumSquares {
  const float* values;
  std::int64_t elements;
  double* lanes;

  HALAY_DEVICE void operator()(std::int64_t lane) const {
    const std::int64_t begin = lane / kernels::kNormLanes * kernels::kNormBlockElements;
    const std::int64_t end = begin + kernels::kNormBlockElements;
    double sum = 0;
    for (std::int64_t i = begin + lane % kernels::kNormLanes; i < end && i < elements;
         i += kernels::kNormLanes) {
      sum += static_cast<double>(values[i]) * values[i];
    }
    lanes[lane] = sum;
  }
};

/// Adds up each run of `length` terms, in order.
struct SumRuns {
  const double* terms;
  std::int64_t length;
  double* sums;

  HALAY_DEVICE double sum(std::int64_t run) const {
    double total = 0;
    for (std::int64_t i = 0; i < length; ++i) total += terms[run * length + i];
    return total;
  }
  HALAY_DEVICE void operator()(std::int64_t run) const { sums[run] = sum(run); }
};

struct ClipFactor {
  SumRuns squares;
  double max_norm;
  float* norm;
  float* factor;

  HALAY_DEVICE void operator()(std::int64_t run) const {
    const double root = sqrt(squares.sum(run));
    if (norm != nullptr) *norm = static_cast<float>(root);
    *factor = kernels::clip_factor(root, max_norm);
  }
};

}  // namespace

Kernel compile(const ops::SumRows& op, const Backend& backend) {
  WorkspaceClaim claim(backend.workspace);
  return [op, sum = ColumnSummer<float>(op.input, claim, backend.stream)](const Frame& frame) {
    sum(Table<float>{frame.at(op.input), op.input.channels()},
        StoreRowSum{frame.at(op.sum), op.write == ops::Write::kAdd});
  };
}

std::function<void(const Frame&, double*)> sum_channels(const ops::Operand& left,
                                                        const ops::Operand& right,
                                                        WorkspaceClaim& claim,
                                                        cudaStream_t stream) {
  return [=, sum = ColumnSummer<Moments>(left, claim, stream)](const Frame& frame, double* sums) {
    sum(MomentsOf{frame.at(left), frame.at(right)},
        StoreMoments{sums, left.channels(), sum.rows()});
  };
}

Kernel compile(const ops::ChannelSums& op, const Backend& backend) {
  WorkspaceClaim claim(backend.workspace);
  return [op, sum = sum_channels(op.left, op.right, claim, backend.stream)](const Frame& frame) {
    sum(frame, frame.at<double>(op.sums));
  };
}

Kernel compile(const ops::EmbedGradient& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    float* table = frame.at(op.table_gradient);
    if (op.write == ops::Write::kReplace)
      launch(op.table_gradient.elements(), Clear{table}, stream);
    launch(op.output_gradient.elements(),
           SumUses{kernels::bind_ids(op.ids, op.table_gradient, frame), op.ids.elements(),
                   frame.at(op.output_gradient), op.table_gradient.channels(), table},
           stream);
  };
}

Kernel compile(const ops::SumSquares& op, const Backend& backend) {
  const std::int64_t blocks = op.sums.elements();
  const Scratch<double> lanes =
      WorkspaceClaim(backend.workspace).take<double>(blocks * kernels::kNormLanes);
  return [=, stream = backend.stream](const Frame& frame) {
    launch(blocks * kernels::kNormLanes,
           SumSquares{frame.at(op.values), op.values.elements(), lanes.get()}, stream);
    launch(blocks, SumRuns{lanes.get(), kernels::kNormLanes, frame.at<double>(op.sums)}, stream);
  };
}

Kernel compile(const ops::ClipNorm& op, const Backend& backend) {
  const Scratch<float> spare = WorkspaceClaim(backend.workspace).take<float>(1);
  return [=, stream = backend.stream](const Frame& frame) {
    const SumRuns squares{frame.at<double>(op.sums), op.sums.elements(), nullptr};
    float* factor = op.factor.present() ? frame.at(op.factor) : spare.get();
    launch(1, ClipFactor{squares, op.max_norm, frame.at(op.norm), factor}, stream);
    if (op.values.present())
      run(kernels::Scale{op.values.elements(), frame.at(op.values), factor}, stream);
  };
}

}  // namespace halay::cuda
