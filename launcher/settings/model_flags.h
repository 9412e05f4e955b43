#pragma once

#include <memory>

#include "core/io/safetensors.h"
#include "halay/comm/communicator.h"
#include "halay/comm/split.h"
#include "halay/models/definition.h"
#include "launcher/settings/flags.h"

// The flags that choose a model, and say how its data is read.
namespace halay {

Flag model_flag(const std::string& help);

/// A built-in model, or else a model file. Throws InputError.
models::Definition find_model(const std::string& name);

Flag set_flag();
Flag sync_batch_norm_flag();
Flag no_sync_batch_norm_flag();
Flag model_parallel_flag();
/// Null without --model-parallel. Collective.
std::unique_ptr<Split> split_for(const Flags& flags, Communicator& world);

Flag data_flag();
FlagGroup reading_flags();
DataOptions data_options(const models::Definition& model, const Flags& flags);

/// What --NAME or --no-NAME says, if either is given. Throws InputError if they contradict.
std::optional<bool> switch_in(const Flags& flags, const std::string& name);

/// `model` for data of `schema`. Throws InputError if they do not fit.
Graph build_for(const models::Definition& model, const Schema& schema);

/// For `ModelOptions::loss_unit`.
double loss_unit_of(const Schema& schema);

/// A weights file, or the latest weights of a run folder.
Path weights_file(const Path& path);

/// What weights carry beside their tensors, so that they can be used with no other file.
Metadata describe_weights(const models::Definition& model, const Schema& schema);

/// What all ranks learn of a weights file that only rank 0 has read.
struct WeightsNotes {
  /// Empty for a foreign file.
  std::string model_name;
  std::string model_source;
  std::string model_values;
  std::optional<Schema> schema;

  /// Collective. `file` matters on rank 0 alone.
  static WeightsNotes share(Communicator& world, const TensorFile& file, const Path& path);
};

/// The count of outputs that rank 0's `file` gives `model`, or 0 if it does not tell. It removes a
/// wrapper's prefix from the names. Collective.
std::int64_t outputs_in(Communicator& world, TensorFile& file, const models::Definition& model);

}  // namespace halay
