#include "launcher/runtime/saved_model.h"

#include <array>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "halay/comm/agreement.h"
#include "halay/models/model_file.h"
#include "models/hugging_face/architecture.h"
#include "models/hugging_face/definitions.h"
#include "models/hugging_face/folder.h"
#include "models/hugging_face/tokenizer_files.h"
#include "models/saved_definition.h"

namespace halay {

namespace hugging_face = models::hugging_face;

/// A user may keep a config.json of their own beside weights that halay wrote.
static bool is_from_hugging_face(const Path& path) {
  std::error_code ignored;
  return hugging_face::is_model_folder(path) &&
         !std::filesystem::exists(path / run_files::kSettings, ignored) &&
         hugging_face::read_optional(path, hugging_face::kConfigFile).find("\"model_type\"") !=
             std::string::npos;
}

/// A built-in model ends in a dense layer, which can give several numbers or answers as well.
static Graph build_built_in(const models::Definition& model, const Schema& schema) {
  if (schema.target_shape.empty()) return model.build(schema.sample, schema.classes);
  if (schema.target_shape.size() > 1 || schema.classes > 0) {
    throw InputError(
        fmt::format("the targets are arrays of {}, which {} cannot give; write a model file, as "
                    "docs/examples/unet.toml is",
                    shape_text(schema.target_shape), model.name));
  }
  Graph graph = model.build(schema.sample, schema.outputs());
  graph.set_loss(schema.binary ? losses::binary_cross_entropy() : losses::mean_squared_error());
  return graph;
}

SavedWeights SavedWeights::read(const Path& path) {
  SavedWeights saved;
  if (!is_from_hugging_face(path)) {
    saved.path = weights_file(path);
    saved.file = open_safetensors(saved.path);
    saved.schema = schema_in(saved.file.metadata, saved.path);
    return saved;
  }
  // The folder gets the metadata that halay's own weights have, so that all else treats them alike.
  const models::Definition model = hugging_face::read_folder(path);
  const Schema schema = hugging_face::usual_schema(model);
  saved = {path, {hugging_face::open_weights(path), models::metadata_of(model)}, schema, true};
  saved.file.metadata.insert({{kModelKey, model.name}, {kSchemaKey, schema.to_json()}});
  return saved;
}

SavedWeights SavedWeights::open(const Path& path, Communicator& group) {
  SavedWeights saved;
  run_on_root(group, [&] { saved = read(path); });
  saved.has_usual_schema = !broadcast_text(group, saved.has_usual_schema ? "yes" : "").empty();
  saved.path = broadcast_text(group, saved.path);
  saved.file.metadata = broadcast_metadata(group, saved.file.metadata);
  run_together(group, [&] { saved.schema = schema_in(saved.file.metadata, saved.path); });
  return saved;
}

models::Definition SavedWeights::definition(const std::optional<std::string>& values) const {
  models::Definition model =
      models::with_values(models::saved_definition(model_name_in(file), file.metadata, path),
                          values.value_or(models::saved_values(file.metadata)));
  model.companions = models::saved_companions(file.metadata);
  if (schema && !values && !has_usual_schema)
    require_saved_layers(build_for(model, *schema), file, path);
  return model;
}

models::Definition SavedWeights::with_tokenizer(models::Definition model, const Path& tokenizer) {
  if (!schema || !schema->tokens) return hugging_face::with_tokenizer(std::move(model), tokenizer);
  TokenFormat& own = *schema->tokens;
  // A vocabulary that was guessed from token files may lack the tokenizer's last ids.
  if (model.vocabulary > 0) model.vocabulary = schema->classes;
  model.tokens = own;
  model = hugging_face::with_tokenizer(std::move(model), tokenizer);
  model.vocabulary = schema->classes;
  std::erase_if(model.tokens.end_ids, [&](std::int32_t id) { return id >= model.vocabulary; });
  const bool had_one = !has_usual_schema && !(own.tokenizer.empty() && own.characters.empty());
  if (had_one &&
      (own.tokenizer != model.tokens.tokenizer || own.characters != model.tokens.characters))
    reject_file(path, "was trained with another tokenizer, which it holds; drop --tokenizer");
  own = model.tokens;
  return model;
}

void SavedWeights::require_head(const models::Definition& model) const {
  if (hugging_face::is_pretrained(model) && schema && schema->classes == 0)
    reject_file(path, "has no classifier; `halay train` gives it one");
}

void SavedWeights::warn_of_other_config(const models::Definition& model) const {
  if (model.config.empty() || !models::has_saved_config(file.metadata)) return;
  const std::vector<std::string> differences = hugging_face::hidden_differences(
      hugging_face::read_architecture(model.config, model.name),
      hugging_face::read_architecture(models::saved_definition("", file.metadata, path).config,
                                      path));
  if (differences.empty()) return;
  log::warning(
      fmt::format("{}: its config differs from that of --model in {}, and that of --model is used",
                  path.string(), abridged(differences, 6)));
}

void SavedWeights::rename_for(const models::Definition& model) {
  drop_optimizer_state(file.tensors);
  hugging_face::adopt_names(model, file.tensors);
  strip_wrapper_prefix(file.tensors, model.head + ".weight");
}

std::int64_t SavedWeights::head_rows(const models::Definition& model) const {
  const auto head = file.tensors.find(model.head + ".weight");
  return head != file.tensors.end() && !head->second.shape.empty() ? head->second.shape[0] : 0;
}

std::int64_t SavedWeights::outputs_for(const models::Definition& model, Communicator& group) {
  rename_for(model);
  if (model.input == InputKind::kTokens) return 0;
  std::array outputs{head_rows(model)};
  group.broadcast(view_of(outputs));
  return outputs[0];
}

Model SavedWeights::load(const models::Definition& model, const Schema& data, Device& device,
                         Communicator& group, ModelOptions options) {
  std::optional<Model> built;
  run_together(group, [&] {
    warn_of_other_config(model);
    rename_for(model);
    Graph graph = build_for(model, data);
    options.loss_unit = loss_unit_of(data, graph);
    built.emplace(std::move(graph), device, options);
  });
  inherit_metadata(*built, file);
  import_weights(*built, std::move(file), path, group);
  return std::move(*built);
}

Model SavedWeights::load_alone(const models::Definition& model, Device& device) {
  rename_for(model);
  Model built(build_for(model, schema.value()), device);
  import_weights(built, std::move(file), path);
  return built;
}

std::string checksum_of_weights(const Path& path) {
  if (!is_from_hugging_face(path)) return checksum_of_file(weights_file(path));
  std::string all = hugging_face::read_optional(path, hugging_face::kTokenizerFile);
  for (const Path& file : hugging_face::weight_files(path)) all += checksum_of_file(file);
  return Checksum().add(std::as_bytes(std::span(all))).text();
}

Graph build_for(const models::Definition& model, const Schema& schema) {
  try {
    Graph graph = model.build_checked ? model.build_checked(schema) : build_built_in(model, schema);
    graph.metadata = models::metadata_of(model);
    return graph;
  } catch (const InputError& error) {
    if (schema.columns.empty() || schema.sample.size() != 3) throw;
    throw InputError(fmt::format(
        "{}; {} takes a table's row as an image of {}, so for other tables use --model mlp",
        error.what(), model.name, shape_text(schema.sample)));
  }
}

double loss_unit_of(const Schema& schema, const Graph& graph) {
  const double unit = schema.target.deviation;
  return graph.loss_spec().traits.has_targets_units ? unit : unit * unit;
}

}  // namespace halay
