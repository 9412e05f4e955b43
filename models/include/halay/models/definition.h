#pragma once

#include <functional>
#include <string>

#include "halay/data/open.h"
#include "halay/graph/graph.h"

namespace halay::models {

/// How a model is trained unless flags say otherwise.
struct Recipe {
  std::string optimizer = "adam";
  /// At a global batch of `batch`. By default, the optimizer's usual one. The rate, the momentum
  /// and the decay go with `optimizer`, and not with one that a flag chooses.
  std::optional<double> learning_rate;
  /// Whether the rate grows in step with the global batch.
  bool scale_rate = false;
  double momentum = 0;
  /// By default, the optimizer's own.
  std::optional<double> weight_decay;
  double clip_norm = 0;
  /// For all ranks together.
  std::int64_t batch = 64;
  /// Internal. Whether a search of format 1 takes `batch` for each rank.
  bool batch_per_rank = false;
  std::int64_t warmup_steps = 0;
  std::string schedule = "constant";
  /// As `--augment` takes it.
  std::string augment = "none";
  std::int64_t epochs = 10;
  /// Whether a flip in `augment` is only for data that is known to allow it.
  bool flips_known_data_only = false;
};

/// Internal. What `bench train` runs.
struct Workload {
  Shape sample;
  std::int64_t classes = 10;
  /// For each rank.
  std::int64_t batch = 64;
};

/// A model before it has met its data: built in, or from a model file.
struct Definition {
  std::string name;
  std::function<Graph(const Shape& sample, std::int64_t classes)> build;
  /// The last layer's name.
  std::string head;
  InputKind input = InputKind::kImages;
  /// Whether it always predicts a number. With InputKind::kRows, the labels decide.
  bool regression = false;
  /// The side that large image files are scaled to.
  std::int64_t image_size = 32;
  Recipe recipe;
  /// Internal.
  Workload workload;
  /// Internal. A model file's text, and where it came from.
  std::string source;
  Path file;
  /// The names of the values that a model file exposes.
  std::vector<std::string> values;
  /// Internal. Those that are set otherwise than in the file, as `with_values` takes them.
  std::string changed_values;
  /// Internal. Differs between model files that would train differently.
  std::string fingerprint;
};

}  // namespace halay::models
