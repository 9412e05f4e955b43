#include <cmath>

#include "core/backends/cuda/team_reduce.h"
#include "core/kernels/loss_terms.h"

namespace halay::cuda {
namespace {

/// A logit with its class. Adding two gives the larger one, or the earlier one of two equals.
struct Candidate {
  float logit;
  std::int64_t index;

  HALAY_DEVICE Candidate operator+(const Candidate& other) const {
    const bool loses = other.logit > logit || (other.logit == logit && other.index < index);
    return loses ? other : *this;
  }
};

struct RowScore {
  double loss;
  double correct;

  HALAY_DEVICE RowScore operator+(const RowScore& other) const {
    return {loss + other.loss, correct + other.correct};
  }
};

/// Computes the cross-entropy of one row with one team.
struct ScoreRow {
  struct Shared {
    Slots<Candidate> best;
    Slots<float> sum;
  };

  const float* all_logits;
  const std::int32_t* labels;
  std::int64_t classes;
  kernels::TermWeights weights;
  float loss_scale;
  float* all_gradients;
  RowScore* scores;

  HALAY_DEVICE void operator()(Team team, Shared& shared, std::int64_t row) const {
    const float* logits = all_logits + row * classes;
    team.each([&](int thread) {
      Candidate best{logits[0], 0};
      for (std::int64_t c = thread; c < classes; c += Team::kThreads)
        best = best + Candidate{logits[c], c};
      shared.best[thread] = best;
    });
    fold(team, shared.best);
    team.each([&](int thread) {
      float sum = 0;
      for (std::int64_t c = thread; c < classes; c += Team::kThreads) {
        sum += expf(logits[c] - shared.best[0].logit);
      }
      shared.sum[thread] = sum;
    });
    fold(team, shared.sum);
    team.each([&](int thread) {
      const Candidate best = shared.best[0];
      const float sum = shared.sum[0];
      const std::int32_t label = labels[row];
      const float weight = weights[row];
      for (std::int64_t c = thread; all_gradients != nullptr && c < classes; c += Team::kThreads) {
        const float probability = expf(logits[c] - best.logit) / sum;
        all_gradients[row * classes + c] =
            weight != 0 ? (c == label ? probability - 1 : probability) * (loss_scale * weight) : 0;
      }
      if (thread != 0) return;
      scores[row] = {};
      if (weight == 0) return;
      scores[row] = {
          (log(static_cast<double>(sum)) + (static_cast<double>(best.logit) - logits[label])) *
              weight,
          best.index == label ? 1.0 : 0.0};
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

}  // namespace

Kernel compile(const ops::SoftmaxCrossEntropy& op, const Backend& backend) {
  const std::int64_t rows = op.logits.rows();
  const Scratch<RowScore> scores = WorkspaceClaim(backend.workspace).take<RowScore>(rows);
  return [=, stream = backend.stream](const Frame& frame) {
    launch_teams(rows,
                 ScoreRow{frame.at(op.logits), frame.at<std::int32_t>(op.labels),
                          op.logits.channels(), kernels::term_weights(op.weights, rows, frame),
                          frame.loss_scale, frame.at(op.logits_gradient), scores.get()},
                 stream);
    launch_teams(1, AddScores{scores.get(), rows, frame.at<double>(op.totals)}, stream);
  };
}

Kernel compile(const ops::SquaredError& op, const Backend& backend) {
  return sum_loss_terms(op, backend);
}

Kernel compile(const ops::ReduceLoss& op, const Backend& backend) {
  return sum_loss_terms(op, backend);
}

}  // namespace halay::cuda
