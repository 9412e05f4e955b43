#include <cmath>

#include "core/backends/cuda/column_sums.h"

namespace halay::cuda {
namespace {

/// Each warp takes one row. It reads the row several times, but only once from main memory.
struct Rows {
  static constexpr int kPerTeam = Team::kThreads / kWarpThreads;
  struct Shared {};

  std::int64_t count;
  int width;

  explicit Rows(const ops::Operand& tensor)
      : count(tensor.elements() / tensor.channels()), width(as_int(tensor.channels())) {}

  std::int64_t teams() const { return divide_up(count, kPerTeam); }

  HALAY_DEVICE static std::int64_t row(std::int64_t team, int thread) {
    return team * kPerTeam + thread / kWarpThreads;
  }

  /// Calls `use(row, column, load(row, column))` for each of the thread's values.
  template <class Load, class Use>
  HALAY_DEVICE void each_value(std::int64_t team, int thread, const Load& load,
                               const Use& use) const {
    const std::int64_t own = row(team, thread);
    stream_through(
        thread % kWarpThreads, kWarpThreads, own < count ? width : 0,
        [&](int c) { return load(own, c); }, [&](int c, auto value) { use(own, c, value); });
  }

  /// Gives each thread the sum of `term(thread, row, column)` over its warp's row.
  template <class Value, class Term>
  HALAY_DEVICE PerThread<Value> sum(Team team, std::int64_t index, const Term& term) const {
    PerThread<Value> sums{};
    team.each_in_warp([&](int thread) {
      each_value(
          index, thread, [&](std::int64_t own, int c) { return term(thread, own, c); },
          [&](std::int64_t, int, Value value) { sums[thread] = sums[thread] + value; });
    });
    sum_in_warp(team, sums);
    return sums;
  }
};

struct Normalize {
  using Shared = Rows::Shared;

  Rows rows;
  const float* input;
  const float* scale;
  const float* shift;
  float epsilon;
  float* output;
  float* means;
  float* inverse_deviations;

  HALAY_DEVICE float at(std::int64_t row, int c) const { return input[row * rows.width + c]; }

  HALAY_DEVICE void operator()(Team team, Shared& /*shared*/, std::int64_t index) const {
    const auto width = static_cast<float>(rows.width);
    PerThread<float> mean{};
    if (means != nullptr) {
      // Measuring from the row's first value keeps the sum small if the mean is large.
      mean = rows.sum<float>(team, index,
                             [&](int, std::int64_t row, int c) { return at(row, c) - at(row, 0); });
      team.each_in_warp([&](int thread) {
        const std::int64_t row = Rows::row(index, thread);
        if (row < rows.count) mean[thread] = at(row, 0) + mean[thread] / width;
      });
    }
    const auto squares = rows.sum<float>(team, index, [&](int thread, std::int64_t row, int c) {
      return (at(row, c) - mean[thread]) * (at(row, c) - mean[thread]);
    });
    team.each_in_warp([&](int thread) {
      const float inverse_deviation = 1 / sqrtf(squares[thread] / width + epsilon);
      rows.each_value(
          index, thread,
          [&](std::int64_t row, int c) {
            return (at(row, c) - mean[thread]) * inverse_deviation * scale[c] +
                   (shift != nullptr ? shift[c] : 0);
          },
          [&](std::int64_t row, int c, float value) { output[row * rows.width + c] = value; });
      const std::int64_t row = Rows::row(index, thread);
      if (thread % kWarpThreads != 0 || row >= rows.count) return;
      if (means != nullptr) means[row] = mean[thread];
      inverse_deviations[row] = inverse_deviation;
    });
  }
};

/// Gives the terms of the gradients of the shift and of the scale.
struct GradientTerms {
  std::int64_t width;
  const float* input;
  const float* means;
  const float* inverse_deviations;
  const float* above;

  HALAY_DEVICE float normalized(std::int64_t row, std::int64_t c) const {
    return (input[row * width + c] - (means != nullptr ? means[row] : 0)) * inverse_deviations[row];
  }

  HALAY_DEVICE SumPair<float> operator()(std::int64_t row, std::int64_t c) const {
    return {above[row * width + c], above[row * width + c] * normalized(row, c)};
  }
};

struct StoreParameterGradients {
  float* scale;
  float* shift;
  bool add;

  HALAY_DEVICE void operator()(std::int64_t /*part*/, std::int64_t c, SumPair<float> sums) const {
    scale[c] = sums.products + (add ? scale[c] : 0);
    if (shift != nullptr) shift[c] = sums.plain + (add ? shift[c] : 0);
  }
};

struct InputGradient {
  using Shared = Rows::Shared;

  Rows rows;
  GradientTerms terms;
  const float* scale;
  float* gradient;

  HALAY_DEVICE void operator()(Team team, Shared& /*shared*/, std::int64_t index) const {
    const auto sums = rows.sum<SumPair<float>>(team, index, [&](int, std::int64_t row, int c) {
      const SumPair<float> unscaled = terms(row, c);
      return SumPair<float>{unscaled.plain * scale[c], unscaled.products * scale[c]};
    });
    team.each_in_warp([&](int thread) {
      const auto width = static_cast<float>(rows.width);
      const float level = terms.means != nullptr ? sums[thread].plain / width : 0;
      const float slope = sums[thread].products / width;
      rows.each_value(
          index, thread,
          [&](std::int64_t row, int c) {
            const float trend = level + slope * terms.normalized(row, c);
            return (terms(row, c).plain * scale[c] - trend) * terms.inverse_deviations[row];
          },
          [&](std::int64_t row, int c, float value) { gradient[row * rows.width + c] = value; });
    });
  }
};

}  // namespace

Kernel compile(const ops::LayerNorm& op, const Backend& backend) {
  return [op, rows = Rows(op.input), stream = backend.stream](const Frame& frame) {
    launch_teams(rows.teams(),
                 Normalize{rows, frame.at(op.input), frame.at(op.scale), frame.at(op.shift),
                           static_cast<float>(op.epsilon), frame.at(op.output), frame.at(op.mean),
                           frame.at(op.inverse_deviation)},
                 stream);
  };
}

Kernel compile(const ops::LayerNormGradient& op, const Backend& backend) {
  WorkspaceClaim claim(backend.workspace);
  const ColumnSummer<SumPair<float>> sum(op.input, claim, backend.stream);
  return [op, sum, rows = Rows(op.input), stream = backend.stream](const Frame& frame) {
    const GradientTerms terms{rows.width, frame.at(op.input), frame.at(op.mean),
                              frame.at(op.inverse_deviation), frame.at(op.output_gradient)};
    sum(terms, StoreParameterGradients{frame.at(op.scale_gradient), frame.at(op.shift_gradient),
                                       op.write == ops::Write::kAdd});
    if (!op.input_gradient.present()) return;
    launch_teams(rows.teams(),
                 InputGradient{rows, terms, frame.at(op.scale), frame.at(op.input_gradient)},
                 stream);
  };
}

}  // namespace halay::cuda
