#pragma once

#include "core/data/safetensors.h"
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

/// For fine-tuning: if `file`'s last layer has another count of outputs than the model's, puts the
/// model's own in its place, and logs that.
void replace_misfit_head(const Model& model, TensorFile& file);

/// Throws an Error that names the first tensor with a NaN or an infinity.
void refuse_to_save_non_finite(const NamedTensors& tensors);
void refuse_to_save_non_finite(const std::string& name, std::span<const float> values);

}  // namespace halay
