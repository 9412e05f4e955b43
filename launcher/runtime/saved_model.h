#pragma once

#include <optional>

#include "core/io/safetensors.h"
#include "halay/comm/split.h"
#include "halay/graph/model.h"
#include "halay/models/definition.h"

namespace halay {

/// A weights file or a Hugging Face folder that rank 0 has opened. All ranks know its metadata.
struct SavedWeights {
  /// This is empty if there is no file.
  Path path;
  /// Only rank 0 has the tensors.
  TensorFile file;
  /// A foreign file has no schema.
  std::optional<Schema> schema;
  /// Whether the schema follows from a model's config, and not from any data.
  bool has_usual_schema = false;

  /// Opens a file, the latest weights of a run folder, or a Hugging Face folder, on this rank
  /// alone.
  static SavedWeights read(const Path& path);

  /// Rank 0 reads the weights at its own `path`. Collective.
  static SavedWeights open(const Path& path, Communicator& group);

  /// Returns the model that the file describes, with its saved values unless `values` are given.
  /// Throws InputError if the file describes none.
  models::Definition definition(const std::optional<std::string>& values = {}) const;

  /// Returns `model` with the tokenizer at `tokenizer`, which the schema gains too. Throws
  /// InputError if the weights were trained with another.
  models::Definition with_tokenizer(models::Definition model, const Path& tokenizer);

  /// Throws InputError for a pretrained model that was saved without a classifier.
  void require_head(const models::Definition& model) const;

  /// Warns if the weights came with a config by which they compute something else than in `model`.
  void warn_of_other_config(const models::Definition& model) const;

  /// Leaves only the weights among the tensors, under the names that `model` gives them.
  void rename_for(const models::Definition& model);

  /// Returns the rows of the last layer's weight, or 0 if this rank has no such tensor.
  std::int64_t head_rows(const models::Definition& model) const;

  /// Returns the count of classes that the file gives `model`, or 0 if it does not say. It also
  /// renames the tensors. Collective.
  std::int64_t outputs_for(const models::Definition& model, Communicator& group);

  /// Builds `model` for data of `data` and moves the weights into it. Collective.
  Model load(const models::Definition& model, const Schema& data, Device& device,
             Communicator& group, ModelOptions options = {});

  /// Does the same for the saved schema, without a job.
  Model load_alone(const models::Definition& model, Device& device);
};

/// Returns a checksum of the files that `SavedWeights::read` takes from `path`, but for a config.
std::string checksum_of_weights(const Path& path);

/// Builds `model` for data of `schema`. Throws InputError if they do not fit.
Graph build_for(const models::Definition& model, const Schema& schema);

/// Returns the `ModelOptions::loss_unit` that gives losses in the target's own units.
double loss_unit_of(const Schema& schema, const Graph& graph);

}  // namespace halay
