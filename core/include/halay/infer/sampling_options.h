#pragma once

#include <cstdint>

namespace halay {

/// How the next token is drawn. The settings apply in this order, as in `transformers`.
struct SamplingOptions {
  /// Divides the logits. 0 takes the likeliest token.
  double temperature = 1;
  /// If this is above 0, only that many of the likeliest tokens can be drawn.
  std::int64_t top_k = 0;
  /// Only the fewest likeliest tokens whose probabilities sum to this can be drawn.
  double top_p = 1;
  std::uint64_t seed = 0;
};

}  // namespace halay
