#pragma once

#include "core/data/tokenizer/added_tokens.h"
#include "core/data/tokenizer/bpe.h"
#include "core/data/tokenizer/normalizer.h"
#include "core/data/tokenizer/pre_tokenizer.h"
#include "core/data/tokenizer/tokenizer_impl.h"

namespace halay::tokenizer {

/// The stages of a `tokenizer.json`, in the order in which they see a text.
struct Stages {
  AddedTokens raw_tokens;
  std::vector<NormalForm> forms;
  AddedTokens normalized_tokens;
  std::vector<SplitStep> steps;
  BpeTables bpe;
};

class ByteLevelTokenizer final : public Tokenizer::Impl {
 public:
  ByteLevelTokenizer(std::vector<std::string> tokens, Stages stages)
      : Impl(std::move(tokens)), stages_(std::move(stages)) {}

  std::vector<std::int32_t> encode(std::string_view text) const override;
  bool can_cut(std::string_view text, std::size_t at) const override;

 private:
  /// Calls `take_word` or `take_id` with each word and each added token in turn.
  void for_each_part(std::string_view text, const TakeWord& take_word,
                     const std::function<void(std::int32_t)>& take_id) const;

  Stages stages_;
  mutable EncoderPool encoders_;
};

}  // namespace halay::tokenizer
