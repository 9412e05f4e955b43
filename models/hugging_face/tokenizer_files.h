#pragma once

#include "halay/base/tensor.h"
#include "halay/models/definition.h"

// These functions move a tokenizer between a model and the files that AutoTokenizer reads. They
// throw InputError.
namespace halay::models::hugging_face {

/// Returns the files beside a `tokenizer.json` that AutoTokenizer also reads.
Metadata read_tokenizer_companions(const Path& folder);

/// Gives a language model the tokenizer of its folder, if that has one.
void add_own_tokenizer(Definition& model);

/// Returns `model` with the tokenizer at `path`, which is a `tokenizer.json` or its folder.
Definition with_tokenizer(Definition model, const Path& path);

/// Returns the files from which AutoTokenizer gives the ids of `tokens`, by their names.
Metadata tokenizer_files(const TokenFormat& tokens, const Metadata& companions);

}  // namespace halay::models::hugging_face
