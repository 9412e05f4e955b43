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

/// Returns a built-in model, or else reads a model file.
models::Definition find_model(const std::string& name);

DataOptions data_options(const models::Definition& model, const Flags& flags);

/// Parses the values of --augment and --no-augment.
models::AugmentationChoice augmentation_of(const std::string& list, bool is_off);

}  // namespace halay
