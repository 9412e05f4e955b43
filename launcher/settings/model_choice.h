#pragma once

#include <string>

#include "halay/models/definition.h"
#include "launcher/settings/flags.h"
#include "models/augmentation_choice.h"

namespace halay {

// These functions turn flags into a model, and into the options that its data is read with. They
// throw InputError.

/// Lists what --model takes, for help texts and messages.
std::string model_choices();

/// Returns whether `name` is that of a built-in model, or of a file or a folder that exists.
bool names_a_model(const std::string& name);

/// Returns a built-in model, or else reads a model file or a Hugging Face folder.
models::Definition find_model(const std::string& name);

/// Returns `model` with the flags' --tokenizer, if they have one.
models::Definition with_given_tokenizer(const models::Definition& model, const Flags& flags);

/// `model` must already have its --tokenizer.
DataOptions data_options(const models::Definition& model, const Flags& flags);

/// Parses the values of --augment and --no-augment.
models::AugmentationChoice augmentation_of(const std::string& list, bool is_off);

}  // namespace halay
