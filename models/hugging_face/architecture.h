#pragma once

#include <string>
#include <vector>

#include "halay/base/path.h"
#include "halay/graph/graph.h"
#include "halay/graph/transformer_layers.h"

namespace halay::models::hugging_face {

/// What a `config.json` says about a model, in one form for all types.
struct Architecture {
  /// This is Hugging Face's `model_type`: gpt2, llama, qwen2 or vit.
  std::string type;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  layers::ActivationFunction activation{};
  double norm_epsilon = 0;
  double initial_deviation = 0;

  /// Whether the queries, keys and values have biases, and then the other dense layers.
  bool query_bias = true;
  bool attention_output_bias = true;
  bool inner_bias = true;

  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  /// These say whether scores are divided by the root of the head size, and by the layer's number.
  bool scales_by_head_size = true;
  bool scales_by_layer = false;

  // These fields describe a language model.
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  bool ties_embedding = false;
  layers::RotaryOptions rotary;
  std::vector<std::int32_t> end_ids;
  /// Looking up this id gives its embedding no gradient. It is -1 if there is none.
  std::int64_t padding_id = -1;

  // These fields describe a ViT.
  /// This is height x width x channels.
  Shape image;
  std::int64_t patch_size = 0;
  /// This is 0 for a model that was saved without a classifier.
  std::int64_t classes = 0;
  std::vector<std::string> class_names;

  bool reads_images() const { return type == "vit"; }
};

/// Parses a `config.json`. A value that halay does not implement throws an InputError that names
/// `path` and the key.
Architecture read_architecture(const std::string& config, const Path& path);

/// Names the parts that two architectures compute differently, and that no tensor's shape would
/// show.
std::vector<std::string> hidden_differences(const Architecture& one, const Architecture& other);

/// Builds the graph, with the names and layouts of the tensors that `save_pretrained` writes.
/// `sample` is a window or an image's shape, and `classes` counts the logits.
Graph build_graph(const Architecture& model, const std::string& name, const Shape& sample,
                  std::int64_t classes);

}  // namespace halay::models::hugging_face
