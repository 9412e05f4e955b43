#pragma once

#include "core/io/safetensors.h"
#include "halay/graph/model.h"

// Between a model and the content of its weights' file. Only what takes a group is collective.
namespace halay {

/// In a checkpoint, the optimizer's tensors start with this.
inline constexpr const char* kOptimizerPrefix = "optimizer/";
void drop_optimizer_state(NamedTensors& tensors);

/// The weights, with the model's name, input shape and own metadata. Throws if one is not finite.
/// A split model's must be among `scattered`.
TensorFile export_weights(const Model& model, const NamedTensors& scattered = {});

/// The model that `file` was written for, or empty for a foreign file.
std::string model_name_in(const TensorFile& file);

/// Sets the weights from `file`, which was read from `path` and may be a checkpoint.
void import_weights(Model& model, TensorFile file, const Path& path);
/// The same on all ranks, from rank 0's `file`.
void import_weights(Model& model, TensorFile file, const Path& path, Communicator& group);

/// Removes what a wrapper has put before all names, such as DataParallel's "module.", if that turns
/// one of them into `name`.
void strip_wrapper_prefix(NamedTensors& tensors, const std::string& name);

/// Gives the model the metadata of `file` that it does not set itself, so that a save keeps it.
void inherit_metadata(Model& model, const TensorFile& file);

/// For fine-tuning: fits `file`'s last layer to the model's classes, and logs that. `matches` has
/// each class's row in `file`, or -1 for a new one. If it is empty, the rows stay unless their
/// count differs.
void adapt_head(const Model& model, TensorFile& file, const std::vector<std::int64_t>& matches);

/// Throws an Error that names the first tensor with a NaN or an infinity.
void refuse_to_save_non_finite(const NamedTensors& tensors);
void refuse_to_save_non_finite(const std::string& name, std::span<const float> values);

}  // namespace halay
