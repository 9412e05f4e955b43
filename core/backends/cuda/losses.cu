#include <cmath>

#include "core/backends/cuda/team_reduce.h"

namespace halay::cuda {
namespace {

/// Adding two gives the larger, or the earlier of equals.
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

/// One team for each row.
struct ScoreRow {
  struct Shared {
    Slots<Candidate> best;
    Slots<float> sum;
  };

  const float* all_logits;
  const std::int32_t* labels;
  std::int64_t classes;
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
      for (std::int64_t c = thread; all_gradients != nullptr && c < classes; c += Team::kThreads) {
        const float probability = expf(logits[c] - best.logit) / sum;
        all_gradients[row * classes + c] =
            (c == label ? probability - 1 : probability) * loss_scale;
      }
      if (thread != 0) return;
      scores[row] = {
          log(static_cast<double>(sum)) + (static_cast<double>(best.logit) - logits[label]),
          best.index == label ? 1.0 : 0.0};
    });
  }
};

struct ScoreError {
  const float* outputs;
  const float* targets;
  float loss_scale;
  float* gradients;
  RowScore* scores;

  HALAY_DEVICE void operator()(std::int64_t row) const {
    const float error = outputs[row] - targets[row];
    scores[row] = {static_cast<double>(error) * error, 0};
    if (gradients != nullptr) gradients[row] = 2 * error * loss_scale;
  }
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

}  // namespace

Kernel compile(const ops::SoftmaxCrossEntropy& op, const Backend& backend) {
  const std::int64_t rows = op.logits.rows();
  const Scratch<RowScore> scores = WorkspaceClaim(backend.workspace).take<RowScore>(rows);
  return [=, stream = backend.stream](const Frame& frame) {
    launch_teams(
        rows,
        ScoreRow{frame.at(op.logits), frame.at<std::int32_t>(op.labels), op.logits.channels(),
                 frame.loss_scale, frame.at(op.logits_gradient), scores.get()},
        stream);
    launch_teams(1, AddScores{scores.get(), rows, frame.at<double>(op.totals)}, stream);
  };
}

Kernel compile(const ops::SquaredError& op, const Backend& backend) {
  const std::int64_t rows = op.outputs.rows();
  const Scratch<RowScore> scores = WorkspaceClaim(backend.workspace).take<RowScore>(rows);
  return [=, stream = backend.stream](const Frame& frame) {
    launch(rows,
           ScoreError{frame.at(op.outputs), frame.at(op.targets), frame.loss_scale,
                      frame.at(op.outputs_gradient), scores.get()},
           stream);
    launch_teams(1, AddScores{scores.get(), rows, frame.at<double>(op.totals)}, stream);
  };
}

}  // namespace halay::cuda
