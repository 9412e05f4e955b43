#pragma once

#include <cstdint>
#include <span>

#include "halay/infer/sampling_options.h"

namespace halay {

/// Returns the index that is drawn by log-probabilities at place `step` of a text.
std::size_t draw_next(std::span<const double> scores, const SamplingOptions& options,
                      std::int64_t step);

}  // namespace halay
