#include "launcher/runtime/saved_model.h"

#include <array>

#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "halay/comm/agreement.h"
#include "halay/models/model_file.h"
#include "models/saved_definition.h"

namespace halay {

SavedWeights SavedWeights::open(const Path& path, Communicator& group) {
  SavedWeights saved;
  run_on_root(group, [&] {
    saved.path = weights_file(path);
    saved.file = open_safetensors(saved.path);
  });
  saved.path = broadcast_text(group, saved.path);
  saved.file.metadata = broadcast_metadata(group, saved.file.metadata);
  run_together(group, [&] { saved.schema = schema_in(saved.file.metadata, saved.path); });
  return saved;
}

models::Definition SavedWeights::definition(const std::optional<std::string>& values) const {
  models::Definition model =
      models::with_values(models::saved_definition(model_name_in(file), file.metadata, path),
                          values.value_or(models::saved_values(file.metadata)));
  if (schema && !values) require_saved_layers(build_for(model, *schema), file, path);
  return model;
}

std::int64_t SavedWeights::outputs_for(const models::Definition& model, Communicator& group) {
  drop_optimizer_state(file.tensors);
  strip_wrapper_prefix(file.tensors, model.head + ".weight");
  const auto head = file.tensors.find(model.head + ".weight");
  const bool has_head = head != file.tensors.end() && !head->second.shape.empty();
  std::array<std::int64_t, 1> outputs{has_head && !model.regression ? head->second.shape[0] : 0};
  group.broadcast(view_of(outputs));
  return outputs[0];
}

Model SavedWeights::load(const models::Definition& model, const Schema& data, Device& device,
                         Communicator& group, const Split* split) {
  std::optional<Model> built;
  run_together(group, [&] {
    built.emplace(build_for(model, data), device,
                  ModelOptions{.split = split, .loss_unit = loss_unit_of(data)});
  });
  inherit_metadata(*built, file);
  import_weights(*built, std::move(file), path, group);
  return std::move(*built);
}

Graph build_for(const models::Definition& model, const Schema& schema) {
  try {
    return model.build(schema.sample, schema.classes);
  } catch (const InputError& error) {
    if (schema.columns.empty() || schema.sample.size() != 3) throw;
    throw InputError(fmt::format(
        "{}; {} takes a table's row as an image of {}, so for other tables use --model mlp",
        error.what(), model.name, shape_text(schema.sample)));
  }
}

double loss_unit_of(const Schema& schema) {
  return schema.target.deviation * schema.target.deviation;
}

}  // namespace halay
