#pragma once

#include <string>
#include <vector>

#include "halay/models/definition.h"

namespace halay::models::hugging_face {

// These are the names of a Hugging Face folder's files.
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr const char* kImageProcessorFile = "preprocessor_config.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

/// Returns gpt-mini, gpt2, smollm2-135m and vit-base.
std::vector<Definition> built_in_transformers();

/// Returns the model that a folder's `config` and its `companions` describe, without a tokenizer.
/// `origin` is the folder, or the weights file that has kept these texts. Throws InputError.
Definition definition_of(const std::string& config, const Metadata& companions, const Path& origin);

/// Returns whether the model comes from a folder, which may be gone, and is not built in.
inline bool is_pretrained(const Definition& model) {
  return !model.config.empty() && !model.fingerprint.empty();
}

/// Returns how the model reads data if nothing but its definition is known. The model must be
/// pretrained, or have a fixed vocabulary.
Schema usual_schema(const Definition& model);

}  // namespace halay::models::hugging_face
