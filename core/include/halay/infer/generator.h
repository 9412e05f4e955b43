#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "halay/data/schema.h"
#include "halay/graph/model.h"

namespace halay {

struct GenerationOptions {
  std::int64_t words = 50;
  /// Divides the logits before a word is drawn. 0 takes the likeliest word.
  double temperature = 1;
  /// If this is above 0, a beam search of this width finds the likeliest text, and nothing is
  /// drawn.
  std::int64_t beams = 0;
  std::uint64_t seed = 0;
  /// These limit the words that can be drawn, as in SamplingOptions.
  std::int64_t top_k = 0;
  double top_p = 1;
};

struct Prompt {
  /// The ids of the prompt's last words, padded in front to the length of a window.
  std::vector<float> window;
  /// The words that the model does not know. They are treated as they were in its training.
  std::vector<std::string> unknown;
};

Prompt read_prompt(std::string_view text, const Schema& schema);

struct Continuation {
  std::vector<float> ids;
  /// The model's own log-probability of these ids, at a temperature of 1.
  double log_probability = 0;
};

/// Continues a window of ids with a next-word model. Not collective.
Continuation generate(Model& model, const std::vector<float>& window,
                      const GenerationOptions& options);

/// Returns the words of `ids`, with a space between them and without padding.
std::string words_of(const std::vector<float>& ids, const Schema& schema);

}  // namespace halay
