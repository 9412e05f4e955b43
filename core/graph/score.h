#pragma once

#include <cstdint>

namespace halay {

/// How a model did on some samples.
struct Score {
  double loss_sum = 0;
  std::int64_t correct = 0;
  std::int64_t samples = 0;

  double loss() const { return loss_sum / static_cast<double>(samples); }
  double accuracy() const { return static_cast<double>(correct) / static_cast<double>(samples); }

  Score& operator+=(const Score& other) {
    loss_sum += other.loss_sum;
    correct += other.correct;
    samples += other.samples;
    return *this;
  }
};

}  // namespace halay
