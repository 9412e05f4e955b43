#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"

namespace halay::models {

/// How a model is trained unless flags say otherwise.
struct Recipe {
  std::string_view optimizer;
  /// At a global batch of `batch`.
  double learning_rate = 0;
  /// Whether the rate grows in step with the global batch.
  bool scale_rate = false;
  std::int64_t batch = 0;
  /// Whether `batch` is for each rank, or for all together.
  bool batch_per_rank = false;
  std::int64_t warmup_steps = 0;
  std::int64_t epochs = 0;
};

struct BuiltIn {
  std::string name;
  Graph (*build)(const Shape& sample, std::int64_t classes) = nullptr;
  Recipe recipe;
  std::int64_t classes = 0;
  /// What `bench train` runs: one sample's shape, and the samples for each rank.
  Shape bench_sample;
  std::int64_t bench_batch = 0;
};

const std::vector<BuiltIn>& catalog();

/// Null if there is no such model.
const BuiltIn* find(std::string_view name);

/// Two 5x5 convolutions with pooling, then a dense layer of 1024 with dropout.
Graph mnist_cnn(const Shape& sample = {28, 28, 1}, std::int64_t classes = 10);

}  // namespace halay::models
