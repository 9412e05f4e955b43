#include <cmath>

#include "core/backends/cuda/launch.h"

namespace halay::cuda {
namespace {

constexpr int kMostFrequencies = ops::kMostHeadSize / 2;

/// A team turns all heads of one step of one sample, so that it computes each angle once.
struct Rotate {
  using Team = TeamOf<kMostFrequencies>;

  struct Shared {
    std::array<float, kMostFrequencies> cosines, sines;
  };

  const float* input;
  float* output;
  std::int64_t steps;
  std::int64_t position;
  int width;
  int pairs;
  std::array<double, kMostFrequencies> frequencies;

  HALAY_DEVICE void operator()(Team team, Shared& shared, std::int64_t row) const {
    team.each([&](int thread) {
      if (thread >= pairs) return;
      // In float32, the angle at step 10,000 would have only three right decimals.
      const double angle = static_cast<double>(position + row % steps) * frequencies[thread];
      shared.cosines[thread] = static_cast<float>(cos(angle));
      shared.sines[thread] = static_cast<float>(sin(angle));
    });
    team.each_in_warp([&](int thread) {
      for (int pair = thread; pair < width / 2; pair += Team::kThreads) {
        const int i = pair % pairs;
        const std::int64_t first = row * width + (2 * pair - i);
        const float x = input[first];
        const float y = input[first + pairs];
        output[first] = x * shared.cosines[i] - y * shared.sines[i];
        output[first + pairs] = y * shared.cosines[i] + x * shared.sines[i];
      }
    });
  }
};

}  // namespace

Kernel compile(const ops::Rotary& op, const Backend& backend) {
  std::array<double, kMostFrequencies> frequencies{};
  for (std::size_t i = 0; i < op.frequencies.size(); ++i)
    frequencies.at(i) = op.inverse ? -op.frequencies[i] : op.frequencies[i];
  return [op, frequencies, stream = backend.stream](const Frame& frame) {
    launch_teams(
        op.input.shape[0] * op.input.shape[1],
        Rotate{frame.at(op.input), frame.at(op.output), op.input.shape[1], frame.position,
               as_int(op.input.channels()), as_int(std::ssize(op.frequencies)), frequencies},
        stream);
  };
}

}  // namespace halay::cuda
