#pragma once

#include <functional>

#include "halay/data/tokenizer.h"
#include "halay/graph/model.h"
#include "halay/infer/sampling_options.h"

namespace halay {

struct TextOptions {
  /// At most this many tokens are added.
  std::int64_t tokens = 50;
  SamplingOptions sampling;
  /// The model sees at most this many tokens. With 0, that is its context, or its window if it has
  /// none. Once that many are in the cache, the cache starts again from the latest half.
  std::int64_t context = 0;
};

struct GeneratedText {
  /// The new ids. If an end id stopped the text, it is the last of them.
  std::vector<std::int32_t> ids;
  /// Their text, without that end id.
  std::string text;
  /// The model's own log-probability of the ids, at a temperature of 1.
  double log_probability = 0;
};

/// Continues texts with a causal language model, and a cache of its keys and values. The model
/// outlives it. Not collective.
class TextGenerator {
 public:
  /// Gets the text piece by piece, as it is made. A piece never ends within a character.
  using TakeText = std::function<void(std::string_view)>;

  /// Throws InputError if `schema` has neither a tokenizer nor characters.
  TextGenerator(Model& model, const Schema& schema);

  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// An empty prompt stands for the first end id, or else for a line break.
  GeneratedText generate(std::span<const std::int32_t> prompt, const TextOptions& options,
                         const TakeText& take = {});

 private:
  std::int32_t start_id() const;

  Model& model_;
  Tokenizer tokenizer_;
  std::vector<std::int32_t> end_ids_;
  std::int64_t context_;
};

}  // namespace halay
