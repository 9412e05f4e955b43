#pragma once

#include <cstdint>

namespace halay {

struct SyncOptions {
  enum class Method : std::uint8_t {
    /// All ranks go on from the mean of their weights.
    kAverage,
    /// The mean change is the gradient of an outer step with Nesterov's momentum (Douillard et
    /// al., 2023).
    kMomentum,
    /// Each rank and a centre pull at each other, and ranks keep their own weights (Zhang et al.,
    /// 2015).
    kElastic
  };

  /// Ranks take this many steps on their own between exchanges. With 0, gradients are summed in
  /// every step instead.
  std::int64_t every = 0;
  Method method = Method::kAverage;
  /// The outer step's rate, or how far the centre moves towards the ranks' mean.
  double rate = 1;
  double momentum = 0.5;
  /// This rank's weight in the means, which is its share of a batch divided by an even share.
  double weight = 1;
  /// Runs of format 1 set this. A rank's share then scales its gradient, and not its weight.
  bool scales_gradients = false;
};

}  // namespace halay
