#pragma once

#include <optional>

#include "core/io/safetensors.h"
#include "halay/data/schema.h"
#include "halay/graph/model.h"

// These functions move weights between a model and a file's content. Only those that take a group
// are collective.

namespace halay {

/// The metadata has the model's name, and the schema of its data, under these keys.
inline constexpr const char* kModelKey = "halay.model";
inline constexpr const char* kSchemaKey = "halay.data";

/// Returns rank 0's `metadata` on every rank.
Metadata broadcast_metadata(Communicator& group, const Metadata& metadata);

/// Returns the schema in the metadata of the file at `path`. A foreign file has none.
std::optional<Schema> schema_in(const Metadata& metadata, const Path& path);

/// In a checkpoint, the optimizer's tensors start with this.
inline constexpr const char* kOptimizerPrefix = "optimizer/";
void drop_optimizer_state(NamedTensors& tensors);

/// Returns the weights that this rank holds whole, with the model's name, input shape and metadata.
/// The tensors read the model when they are fetched.
TensorFile view_weights(const Model& model);

/// Returns the same with all weights, of which the split or sharded ones must be in `sharded`.
/// Throws if a weight is not finite.
TensorFile export_weights(const Model& model, const NamedTensors& sharded = {});

/// Returns the name of the model that `file` was written for, or "" for a foreign file.
std::string model_name_in(const TensorFile& file);

/// Throws InputError if `file` records other layers than `graph` has, as it does if a program has
/// added to a built-in model. The tensors alone would not show a layer without weights.
void require_saved_layers(const Graph& graph, const TensorFile& file, const Path& path);

/// Sets the weights from `file`, which was read from `path` and may be a checkpoint. Returns them
/// as the model's parameters hold them.
NamedTensors import_weights(Model& model, TensorFile file, const Path& path);
/// Sets the weights on all ranks from rank 0's `file`.
void import_weights(Model& model, TensorFile file, const Path& path, Communicator& group);

/// Removes what a wrapper has put before all names, such as DataParallel's "module.", if that turns
/// one of them into `name`.
void strip_wrapper_prefix(NamedTensors& tensors, const std::string& name);

/// Gives the model the metadata of `file` that it does not set itself, so that a save keeps it.
void inherit_metadata(Model& model, const TensorFile& file);

/// Fits `file`'s last layer to the model's classes for fine-tuning, and logs the change. `matches`
/// has each class's row in `file`, or -1 for a new one. If it is empty, the rows stay unless their
/// count differs.
void adapt_head(const Model& model, TensorFile& file, const std::vector<std::int64_t>& matches);

/// Throws an Error that names the first tensor with a NaN or an infinity.
void refuse_to_save_non_finite(const NamedTensors& tensors);
void refuse_to_save_non_finite(const std::string& name, std::span<const float> values);

}  // namespace halay
