#include <cfloat>
#include <climits>
#include <cmath>

#include "core/backends/cuda/team_reduce.h"
#include "core/kernels/loss_terms.h"

namespace halay::cuda {
namespace {

/// Describes some logits of a row. Adding two gives the description of both sets.
struct Exponentials {
  /// This is finite even for no logits, so that a difference of two is never NaN.
  float largest = -FLT_MAX;
  /// The class of the first of the largest logits.
  int index = INT_MAX;
  /// The sum of exp(logit - largest).
  float sum = 0;

  HALAY_DEVICE Exponentials operator+(const Exponentials& other) const {
    const bool loses = other.largest > largest || (other.largest == largest && other.index < index);
    const Exponentials winner = loses ? other : *this;
    const Exponentials loser = loses ? *this : other;
    return {winner.largest, winner.index,
            winner.sum + loser.sum * expf(loser.largest - winner.largest)};
  }
};

struct RowScore {
  double loss;
  double correct;

  HALAY_DEVICE RowScore operator+(const RowScore& other) const {
    return {loss + other.loss, correct + other.correct};
  }
};

/// Computes the cross-entropy of one row with one team, which reads the row twice.
template <int kThreads>
struct ScoreRow {
  using Team = TeamOf<kThreads>;
  using Shared = std::array<Exponentials, kThreads / kWarpThreads>;

  const float* all_logits;
  const std::int32_t* labels;
  int classes;
  kernels::TermWeights weights;
  float loss_scale;
  float* all_gradients;
  RowScore* scores;

  HALAY_DEVICE void operator()(Team team, Shared& shared, std::int64_t row) const {
    const auto logit_of = [&](int c) { return all_logits[row * classes + c]; };
    const float weight = weights[row];
    const std::int32_t label = labels[row];
    PerThread<Exponentials> all{};
    team.each_in_warp([&](int thread) {
      stream_through(thread, kThreads, weight != 0 ? classes : 0, logit_of,
                     [&](int c, float logit) {
                       all[thread] = all[thread] + Exponentials{logit, c, 1};
                     });
    });
    sum_in_team(team, all, shared);
    team.each([&](int thread) {
      if (thread != 0) return;
      const auto [largest, index, sum] = all[thread];
      scores[row] = {};
      if (weight == 0) return;
      scores[row] = {
          (log(static_cast<double>(sum)) + (static_cast<double>(largest) - logit_of(label))) *
              weight,
          index == label ? 1.0 : 0.0};
    });
    if (all_gradients == nullptr) return;
    team.each_in_warp([&](int thread) {
      const float share = 1 / all[thread].sum;
      stream_through(thread, kThreads, classes, logit_of, [&](int c, float logit) {
        const float probability = expf(logit - all[thread].largest) * share;
        all_gradients[row * classes + c] =
            weight != 0 ? (c == label ? probability - 1 : probability) * (loss_scale * weight) : 0;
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
  return [=, stream = backend.stream](const Frame& frame) {
    launch_teams(rows,
                 ScoreRow<kThreads>{frame.at(op.logits), frame.at<std::int32_t>(op.labels),
                                    as_int(op.logits.channels()),
                                    kernels::term_weights(op.weights, rows, frame),
                                    frame.loss_scale, frame.at(op.logits_gradient), scores.get()},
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
