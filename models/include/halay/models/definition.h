#pragma once

#include <functional>
#include <string>

#include "halay/data/open.h"
#include "halay/graph/graph.h"

namespace halay::models {

/// How a model is trained unless flags say otherwise.
struct Recipe {
  std::string optimizer = "adam";
  /// The rate at a global batch of `batch`. If it is empty, the optimizer's usual rate is used. The
  /// rate, the momentum and the decay apply only to `optimizer`, and not to one that a flag
  /// chooses.
  std::optional<double> learning_rate;
  /// Whether the rate grows in step with the global batch.
  bool scale_rate = false;
  double momentum = 0;
  /// If this is empty, the optimizer's usual decay is used.
  std::optional<double> weight_decay;
  double clip_norm = 0;
  /// The global batch, over all ranks.
  std::int64_t batch = 64;
  /// Whether a search of format 1 takes `batch` for each rank.
  bool batch_per_rank = false;
  std::int64_t warmup_steps = 0;
  std::string schedule = "constant";
  /// This is a list in the form that `--augment` takes.
  std::string augment = "none";
  std::int64_t epochs = 10;
  /// Whether a flip in `augment` applies only to data sets that are known to allow it.
  bool flips_known_data_only = false;
  /// Adam's decays.
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// The cosine ends at this fraction of the rate.
  double min_rate_fraction = 0;
  /// If this is above 0, a run takes this many steps, and not `epochs`.
  std::int64_t steps = 0;
  /// The tokens in a sample. With 0, the data and the model's context decide.
  std::int64_t window = 0;
};

/// The sizes at which `bench train` times a model.
struct Workload {
  Shape sample;
  std::int64_t classes = 10;
  /// The batch of each rank.
  std::int64_t batch = 64;
};

/// A built-in model, a model file or a Hugging Face folder. It builds a graph once the data's shape
/// is known.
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
  Workload workload;
  /// A model file's text and its path.
  std::string source;
  Path file;
  /// The names of the values that a model file exposes.
  std::vector<std::string> values;
  /// The values that differ from the file's, in the form that `with_values` takes.
  std::string changed_values;
  /// This differs between model files or folders that would train differently.
  std::string fingerprint;
  /// A language model's tokenizer and context.
  TokenFormat tokens;
  /// If this is above 0, the model has this many ids whatever the data holds.
  std::int64_t vocabulary = 0;
  /// The text of the model's `config.json`, if it has a Hugging Face type.
  std::string config;
  /// The other small files of its folder or its tokenizer, by name. An export writes them again.
  Metadata companions;
  /// The Hugging Face folder that has the starting weights, if the model was read from one.
  Path folder;
  /// A pretrained model takes only images of this shape, and expects them normalised in this way.
  Shape image;
  Normalization normalization;

  /// Whether it always gives the logits of yes-or-no answers.
  bool binary = false;
  /// A model file has this. It does what `build` does, and checks that the output fits the targets.
  std::function<Graph(const Schema& schema)> build_checked;

  bool reads_text() const { return input == InputKind::kWords || input == InputKind::kTokens; }
};

}  // namespace halay::models
