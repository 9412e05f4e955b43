#pragma once

#include <optional>

#include "core/io/safetensors.h"
#include "halay/comm/split.h"
#include "halay/graph/model.h"
#include "halay/models/definition.h"

namespace halay {

/// A weights file that rank 0 has opened. All ranks know its metadata.
struct SavedWeights {
  /// This is empty if there is no file.
  Path path;
  /// Only rank 0 has the tensors.
  TensorFile file;
  /// A foreign file has no schema.
  std::optional<Schema> schema;

  /// Rank 0 opens the file at its own `path`, or the latest weights of that run folder. Collective.
  static SavedWeights open(const Path& path, Communicator& group);

  /// Returns the model that the file describes, with its saved values unless `values` are given.
  /// Throws InputError if the file describes none.
  models::Definition definition(const std::optional<std::string>& values = {}) const;

  /// Returns the count of outputs that the file gives `model`, or 0 if it does not say. It also
  /// removes a wrapper's prefix from the tensors' names. Collective.
  std::int64_t outputs_for(const models::Definition& model, Communicator& group);

  /// Builds `model` for data of `data` and moves the weights into it. Collective.
  Model load(const models::Definition& model, const Schema& data, Device& device,
             Communicator& group, const Split* split = nullptr);
};

/// Builds `model` for data of `schema`. Throws InputError if they do not fit.
Graph build_for(const models::Definition& model, const Schema& schema);

/// Returns the `ModelOptions::loss_unit` that gives losses in the target's own units.
double loss_unit_of(const Schema& schema);

}  // namespace halay
