#include <cfloat>
#include <climits>
#include <cmath>
#include <numbers>

#include "core/backends/cuda/team_reduce.h"
#include "core/backends/cuda/vectors.h"
#include "core/kernels/loss_terms.h"

namespace halay::cuda {
namespace {

/// Returns e^x in two instructions. Its error grows with |x|, and so with how little a term counts.
HALAY_DEVICE float quick_exp(float x) { return exp2f(x * std::numbers::log2e_v<float>); }

/// Describes some logits of a row. Adding two gives the description of both sets.
struct Exponentials {
  /// This is finite even for no logits, so that a difference of two is never NaN.
  float largest = -FLT_MAX;
  /// The class of the first of the largest logits.
  int index = INT_MAX;
  /// The sum of exp(logit - largest).
  float sum = 0;
  /// With label smoothing, the sum of each logit times the probability that moves to its class.
  float smoothed = 0;

  HALAY_DEVICE Exponentials operator+(const Exponentials& other) const {
    const bool loses = other.largest > largest || (other.largest == largest && other.index < index);
    const Exponentials winner = loses ? other : *this;
    const Exponentials loser = loses ? *this : other;
    return {winner.largest, winner.index,
            winner.sum + loser.sum * expf(loser.largest - winner.largest),
            winner.smoothed + loser.smoothed};
  }

  /// Takes in the logits of the classes from `first` on, which follow all that it has.
  template <class D, class V>
  HALAY_DEVICE void append(D /*d*/, int first, const V& logits) {
    float most = largest;
    HALAY_UNROLL
    for (int k = 0; k < D::kCount; ++k) most = fmaxf(most, logits[k]);
    if (most > largest) {
      sum *= quick_exp(largest - most);
      largest = most;
      HALAY_UNROLL
      for (int k = D::kCount - 1; k >= 0; --k) index = logits[k] == most ? first + k : index;
    }
    HALAY_UNROLL
    for (int k = 0; k < D::kCount; ++k) sum += quick_exp(logits[k] - largest);
  }
};

struct RowScore {
  double loss;
  double correct;

  HALAY_DEVICE RowScore operator+(const RowScore& other) const {
    return {loss + other.loss, correct + other.correct};
  }
};

struct Matrix {
  Floats values;
  std::int64_t stride;

  Matrix(const ops::Operand& operand, const Frame& frame)
      : values(floats(operand, frame)), stride(operand.present() ? operand.row_stride() : 0) {}

  HALAY_DEVICE Floats row(int index) const { return advance(values, index * stride); }
};

/// Computes the cross-entropy of one row with one team, which reads the row twice.
template <int kThreads>
struct ScoreRow {
  using Team = TeamOf<kThreads>;
  using Shared = std::array<Exponentials, kThreads / kWarpThreads>;

  Matrix all_logits;
  Matrix all_gradients;
  const std::int32_t* labels;
  int classes;
  /// The classes up to this many vectors are read as vectors, and the rest one by one.
  int vectors;
  kernels::TermWeights weights;
  kernels::SmoothTarget target;
  float loss_scale;
  RowScore* scores;

  /// Calls `use(d, first class, logits)` for the thread's share of the row, in rising order.
  template <class Use>
  HALAY_DEVICE void each_logit(int thread, Floats logits, const Use& use) const {
    constexpr int kLanes = EightLanes::kCount;
    stream_through(
        thread, kThreads, vectors, [&](int v) { return load(EightLanes(), logits, kLanes * v); },
        [&](int v, const auto& values) { use(EightLanes(), kLanes * v, values); });
    stream_through(
        kLanes * vectors + thread, kThreads, classes,
        [&](int c) { return load(OneLane(), logits, c); },
        [&](int c, const auto& value) { use(OneLane(), c, value); });
  }

  HALAY_DEVICE void operator()(Team team, Shared& shared, std::int64_t index) const {
    const auto row = static_cast<int>(index);
    const Floats logits = all_logits.row(row);
    const float weight = weights[row];
    const std::int32_t label = labels[row];
    PerThread<Exponentials> all{};
    team.each_in_warp([&](int thread) {
      if (weight == 0) return;
      each_logit(thread, logits, [&](auto d, int c, const auto& values) {
        all[thread].append(d, c, values);
        if (target.amount == 0) return;
        HALAY_UNROLL
        for (int k = 0; k < decltype(d)::kCount; ++k)
          all[thread].smoothed += target.moved_to(c + k, label) * values[k];
      });
    });
    sum_in_team(team, all, shared);
    team.each([&](int thread) {
      if (thread != 0) return;
      const auto [largest, answer, sum, smoothed] = all[thread];
      scores[row] = {};
      if (weight == 0) return;
      const double total = target.total(label);
      const double margin =
          total * largest - (1.0 - target.amount) * load(OneLane(), logits, label)[0] - smoothed;
      scores[row] = {(total * log(static_cast<double>(sum)) + margin) * weight,
                     answer == label ? 1.0 : 0.0};
    });
    if (!all_gradients.values.present()) return;
    team.each_in_warp([&](int thread) {
      // A masked label may hold anything, and must not be used as an index.
      const std::int32_t safe_label = weight != 0 ? label : 0;
      const float share = target.total(safe_label) / all[thread].sum;
      each_logit(thread, logits, [&](auto d, int c, const auto& values) {
        constexpr int kLanes = decltype(d)::kCount;
        auto slopes = hn::generate<kLanes>(
            [&](int k) { return quick_exp(values[k] - all[thread].largest) * share; });
        // Without smoothing, only the label's vector has a target to subtract.
        if (target.amount != 0 || (c <= label && label < c + kLanes)) {
          HALAY_UNROLL
          for (int k = 0; k < kLanes; ++k) {
            slopes[k] = slopes[k] - (c + k == label ? 1 - target.amount : 0) -
                        target.moved_to(c + k, safe_label);
          }
        }
        store(weight != 0 ? hn::Mul(slopes, hn::Set(d, loss_scale * weight)) : hn::Zero(d), d,
              all_gradients.row(row), c);
      });
    });
  }
};

template <class WeightedTerm>
struct ScoreTerm {
  WeightedTerm weighted_term;
  RowScore* scores;

  HALAY_DEVICE void operator()(std::int64_t term) const { scores[term] = {weighted_term(term), 0}; }
};

struct AddScores {
  using Shared = Slots<RowScore>;

  const RowScore* scores;
  std::int64_t rows;
  double* totals;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t /*index*/) const {
    team.each([&](int thread) {
      RowScore sum{};
      HALAY_UNROLL_SOME
      for (std::int64_t row = thread; row < rows; row += Team::kThreads) sum = sum + scores[row];
      slots[thread] = sum;
    });
    fold(team, slots);
    team.each([&](int thread) {
      if (thread != 0) return;
      totals[0] += slots[0].loss;
      totals[1] += slots[0].correct;
    });
  }
};

template <class Op>
Kernel sum_loss_terms(const Op& op, const Backend& backend) {
  const std::int64_t count = kernels::term_count(op);
  const Scratch<RowScore> scores = WorkspaceClaim(backend.workspace).take<RowScore>(count);
  return [=, stream = backend.stream](const Frame& frame) {
    using Terms = decltype(kernels::bind_terms(op, frame));
    launch(count, ScoreTerm<Terms>{kernels::bind_terms(op, frame), scores.get()}, stream);
    launch_teams(1, AddScores{scores.get(), count, frame.at<double>(op.totals)}, stream);
  };
}

template <int kThreads>
Kernel score_rows(const ops::SoftmaxCrossEntropy& op, const Backend& backend) {
  const std::int64_t rows = op.logits.rows();
  const Scratch<RowScore> scores = WorkspaceClaim(backend.workspace).take<RowScore>(rows);
  std::vector<float> weights = op.smoothing.class_weights;
  const auto class_weights = std::make_shared<Buffer>();
  if (Device& device = backend.workspace.device(); !weights.empty()) {
    *class_weights = device.allocate(std::ssize(weights), DataType::kFloat32);
    device.copy_now(view_of(weights), class_weights->view());
  }
  return [=, stream = backend.stream](const Frame& frame) {
    const Matrix logits(op.logits, frame);
    const Matrix gradients(op.logits_gradient, frame);
    const int classes = as_int(op.logits.channels());
    const bool aligned = is_aligned(
        EightLanes(), std::tuple(logits.values, logits.stride, gradients.values, gradients.stride));
    launch_teams(
        rows,
        ScoreRow<kThreads>{
            logits, gradients, frame.at<std::int32_t>(op.labels), classes,
            aligned ? classes / EightLanes::kCount : 0,
            kernels::term_weights(op.weights, rows, frame),
            kernels::smooth_target(op, reinterpret_cast<const float*>(class_weights->view().data)),
            frame.loss_scale, scores.get()},
        stream);
    launch_teams(1, AddScores{scores.get(), rows, frame.at<double>(op.totals)}, stream);
  };
}

}  // namespace

Kernel compile(const ops::SoftmaxCrossEntropy& op, const Backend& backend) {
  return op.logits.channels() <= 512 ? score_rows<kWarpThreads>(op, backend)
                                     : score_rows<512>(op, backend);
}

Kernel compile(const ops::SquaredError& op, const Backend& backend) {
  return sum_loss_terms(op, backend);
}

Kernel compile(const ops::ReduceLoss& op, const Backend& backend) {
  return sum_loss_terms(op, backend);
}

}  // namespace halay::cuda
