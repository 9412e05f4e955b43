#include "halay/models/model_file.h"

#include <spdlog/fmt/ranges.h>

#include <sstream>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"
#include "models/augmentation_choice.h"
#include "models/file/layer_list.h"
#include "models/file/values.h"
#include "models/saved_definition.h"

namespace halay::models {
namespace {

Recipe read_recipe(Fields fields) {
  Recipe recipe;
  recipe.optimizer =
      fields.choice("optimizer", {"sgd", "rmsprop", "adam", "adamw"}, recipe.optimizer);
  recipe.learning_rate = fields.number("lr");
  recipe.scale_rate = fields.truth("scale-lr", false);
  recipe.momentum = fields.number("momentum").value_or(0);
  if (recipe.momentum > 1) fields.reject("momentum", "momentum must be at most 1");
  recipe.weight_decay = fields.number("weight-decay");
  recipe.clip_norm = fields.number("clip-norm").value_or(0);
  recipe.batch_per_rank = fields.find("batch") != nullptr;
  if (recipe.batch_per_rank && fields.find("global-batch") != nullptr)
    fields.reject("batch", "give batch or global-batch, not both");
  recipe.batch = fields.integer(recipe.batch_per_rank ? "batch" : "global-batch", recipe.batch);
  recipe.warmup_steps = fields.integer("warmup-steps", 0, 0);
  recipe.schedule = fields.choice("lr-schedule", {"constant", "step", "cosine"}, recipe.schedule);
  recipe.epochs = fields.integer("epochs", recipe.epochs);
  if (const std::vector<std::string> list = fields.texts("augment"); !list.empty())
    recipe.augment = fmt::to_string(fmt::join(list, ","));
  try {
    AugmentationChoice::parse(recipe.augment);
  } catch (const InputError& error) {
    fields.reject("augment", fmt::format("augment {}", error.what()));
  }
  fields.finish();
  return recipe;
}

Graph build(Graph graph, const std::vector<LayerEntry>& entries, std::int64_t classes,
            const Path& path) {
  try {
    for (const LayerEntry& entry : entries) {
      graph.add(entry.name, entry.draft.make(std::max<std::int64_t>(classes, 1)), entry.inputs);
      if (!entry.tied_to.empty()) graph.tie(entry.name + ".weight", entry.tied_to + ".weight");
    }
    graph.check_complete();
    // The readers give each sample one label.
    const LossTraits traits = graph.loss_spec().traits;
    const Shape& output = graph.output_shape();
    if (traits.has_accuracy ? output.size() != 1 : output != Shape{1}) {
      throw LayerError(
          graph.name(), entries.back().name,
          fmt::format("the last layer must give {}, not {}{}",
                      traits.has_accuracy ? "one logit for each class" : "1 number",
                      shape_text(output),
                      output.size() > 1 ? "; add a flatten layer before the last dense one" : ""));
    }
    if (graph.output_count() < classes ||
        (traits.has_perplexity && graph.output_count() > classes)) {
      throw LayerError(
          graph.name(), entries.back().name,
          fmt::format("gives {} outputs, but the data has {} classes; write outputs = \"classes\"",
                      graph.output_count(), classes));
    }
  } catch (const LayerError& error) {
    const auto entry = std::find_if(entries.begin(), entries.end(), [&](const LayerEntry& one) {
      return one.name == error.layer();
    });
    reject_file(path, fmt::format("line {}: layer {}: {}",
                                  (entry == entries.end() ? entries[0] : *entry).line,
                                  error.layer(), error.cause()));
  }
  return graph;
}

/// The input is integer if only embeddings read it.
DataType input_type(const std::vector<LayerEntry>& entries) {
  for (const LayerEntry& entry : entries) {
    const bool takes_ids =
        entry.draft.input == InputKind::kIds || entry.draft.input == InputKind::kWords;
    for (const Graph::Value source : entry.inputs) {
      if (source.node == Graph::input().node && !takes_ids) return DataType::kFloat32;
    }
  }
  return DataType::kInt32;
}

/// The fingerprint ignores comments, spacing and the run's length.
std::string fingerprint_of(toml::table file) {
  if (toml::table* recipe = file["recipe"].as_table()) recipe->erase("epochs");
  std::ostringstream plain;
  plain << toml::json_formatter(file);
  const std::string text = plain.str();
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

}  // namespace

Definition read_model_file(const Path& path) {
  return parse_model_file(read_settings_text(path), path);
}

Definition with_values(const Definition& model, const std::string& list) {
  if (list == model.changed_values) return model;
  if (model.source.empty())
    throw InputError(fmt::format("{} is built in, and has no values to set", model.name));
  return parse_model_file(model.source, model.file, list);
}

Definition parse_model_file(const std::string& text, const Path& path,
                            const std::string& changed_values) {
  const toml::table file = parse_toml(text, path);
  Fields fields(file, path);
  Definition model{
      .name = fields.text("name", composed(path.stem().string())),
      .input = InputKind::kAny,
      .regression = fields.choice("loss", {"cross-entropy", "mse"}, "cross-entropy") == "mse",
      .image_size = fields.integer("image-size", 224),
      .source = text,
      .file = path,
      .changed_values = changed_values};
  if (const toml::node* recipe = fields.find("recipe")) {
    if (!recipe->is_table()) fields.reject("recipe", "the recipe is one table, headed [recipe]");
    model.recipe = read_recipe({*recipe->as_table(), path, "recipe: "});
  }
  const toml::table values = read_values(fields, path, changed_values);
  for (const auto& entry : values) model.values.emplace_back(entry.first.str());
  fields.find("layer");
  fields.finish();
  const std::vector<LayerEntry> entries = read_layers(fields, values, path);
  for (const LayerEntry& entry : entries) model.input = std::max(model.input, entry.draft.input);
  const bool reads_words = model.input == InputKind::kWords;
  if (model.regression && reads_words)
    fields.reject("loss", "a model of words predicts the next one, by cross-entropy");
  LossPointer loss = reads_words ? losses::next_word() : losses::cross_entropy();
  if (model.regression) loss = losses::mean_squared_error();

  model.build = [=, name = model.name, metadata = metadata_of(model)](const Shape& sample,
                                                                      std::int64_t classes) {
    Graph graph(name, TensorSpec{TensorSpec::kInput, sample, input_type(entries)}, loss);
    graph.metadata = metadata;
    return build(std::move(graph), entries, classes, path);
  };
  model.head = entries.back().name;
  model.workload.batch = model.recipe.batch;
  model.fingerprint = fingerprint_of(file);
  return model;
}

}  // namespace halay::models
