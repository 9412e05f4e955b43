#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "halay/base/errors.h"

// These functions work on one sample's outputs on the host.
namespace halay {

inline std::vector<double> log_softmax(std::span<const float> logits) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  if (!std::isfinite(sum)) throw Error("the model's output is not finite");
  const double log_sum = largest + std::log(sum);
  std::vector<double> result(logits.begin(), logits.end());
  for (double& value : result) value -= log_sum;
  return result;
}

inline float sigmoid(float logit) {
  if (std::isnan(logit)) throw Error("the model's output is not finite");
  return static_cast<float>(1 / (1 + std::exp(-static_cast<double>(logit))));
}

/// Returns the indices of the `count` largest values, largest first. Of equal ones, the earlier
/// wins.
inline std::vector<std::size_t> indices_of_largest(std::span<const double> values,
                                                   std::int64_t count) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), end, order.end(), [&](std::size_t left, std::size_t right) {
    return values[left] > values[right] || (values[left] == values[right] && left < right);
  });
  return {order.begin(), end};
}

}  // namespace halay
