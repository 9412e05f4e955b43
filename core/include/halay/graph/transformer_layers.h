#pragma once

#include <optional>

#include "halay/graph/layer.h"

namespace halay::layers {

// The layers of transformers. A sequence is steps x width.

using ops::ActivationFunction;

/// Llama 3 slows the low frequencies of rotary positions, to reach a longer context.
struct Llama3Scaling {
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  std::int64_t original_context = 8192;
};

struct RotaryOptions {
  std::int64_t head_size = 0;
  double base = 10000;
  std::optional<Llama3Scaling> scaling;
};

struct AttentionOptions {
  std::int64_t heads = 0;
  /// Groups of query heads share this many key and value heads. With 0, each has its own.
  std::int64_t key_heads = 0;
  /// Whether a step sees only itself and earlier steps.
  bool causal = false;
  /// This fraction of the attention probabilities is dropped while training.
  double dropout = 0;
  /// The scores are multiplied by this. With 0, they are divided by the root of the head size.
  double scale = 0;
};

struct PatchOptions {
  /// The side of a patch in pixels.
  std::int64_t size = 16;
  std::int64_t width = 0;
  double initial_deviation = 0.02;
};

/// Normalises the last axis, as PyTorch's LayerNorm does.
LayerPointer layer_norm(double epsilon = 1e-5);
/// Divides the last axis by its root mean square, and multiplies it by a weight.
LayerPointer rms_norm(double epsilon = 1e-6);
/// Applies `function` to its first input. If there is a second input of the same shape, the result
/// is multiplied by that, which makes a gated product such as SwiGLU.
LayerPointer activation(ActivationFunction function);
/// Adds row t of a learned table of `context` rows to step t of a sequence.
LayerPointer learned_positions(std::int64_t context, double initial_deviation = 0.02);
/// Rotates each head of a sequence of queries or keys by its step, as Hugging Face's Llama does.
LayerPointer rotary_positions(const RotaryOptions& options);
/// Takes three sequences, which are the queries, keys and values, or one that has these side by
/// side. A further input with one value for each step is a padding mask, and hides the steps where
/// it is 0. The layer has no parameters: dense layers make its inputs and project its output.
LayerPointer attention(const AttentionOptions& options);
/// Turns an image into a sequence, as ViT does: a class token, then a projection of each patch, all
/// plus learned positions. Its tensors have Hugging Face's names, which are `cls_token`,
/// `position_embeddings`, and `patch_embeddings.projection` with `.weight` and `.bias`.
LayerPointer patch_embedding(const PatchOptions& options);
/// Gives the first step of a sequence, which in a ViT is the class token.
LayerPointer first_step();

}  // namespace halay::layers
