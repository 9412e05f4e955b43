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
  /// Above 0, searches with this many beams for the likeliest text, and draws nothing.
  std::int64_t beams = 0;
  std::uint64_t seed = 0;
};

struct Prompt {
  /// One window of ids: the last words, after as much padding as they need.
  std::vector<float> window;
  /// Words that the model does not know, which are read as in its training.
  std::vector<std::string> unknown;
};

Prompt read_prompt(std::string_view text, const Schema& schema);

struct Continuation {
  std::vector<float> ids;
  /// By the model itself, at a temperature of 1.
  double log_probability = 0;
};

/// Continues a window of ids with a next-word model. Not collective.
Continuation generate(Model& model, const std::vector<float>& window,
                      const GenerationOptions& options);

/// The words of `ids`, with a space between them and without padding.
std::string words_of(const std::vector<float>& ids, const Schema& schema);

}  // namespace halay
