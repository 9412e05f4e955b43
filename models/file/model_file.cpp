#include "models/file/model_file.h"

#include <sstream>

#include "core/base/checksum.h"
#include "core/base/errors.h"
#include "core/base/text.h"
#include "core/data/unicode.h"
#include "models/file/layer_types.h"

namespace halay::models {
namespace {

constexpr std::size_t kMostLayers = 4096;

struct LayerEntry {
  std::string name;
  std::vector<Graph::Value> inputs;
  LayerDraft draft;
  std::uint32_t line = 0;
};

Recipe read_recipe(Fields fields) {
  Recipe recipe;
  recipe.optimizer =
      fields.choice("optimizer", {"sgd", "rmsprop", "adam", "adamw"}, recipe.optimizer);
  recipe.learning_rate = fields.number("lr").value_or(recipe.learning_rate);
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

std::vector<LayerEntry> read_layers(const toml::array& tables, const Path& path) {
  std::vector<LayerEntry> entries;
  std::map<std::string, Graph::Value> outputs{{"input", Graph::input()}};
  std::map<std::string, int> counts;
  for (const toml::node& table : tables) {
    Fields fields(*table.as_table(), path, fmt::format("layer {}: ", entries.size() + 1));
    if (entries.size() == kMostLayers)
      fields.reject("", fmt::format("a model has at most {} layers", kMostLayers));
    const std::string given_name = fields.text("name", "");
    if (!given_name.empty()) fields.set_subject(fmt::format("layer {}: ", given_name));
    const std::string type = fields.choice("type", layer_type_names(), {});
    const std::string usual_name = type + std::to_string(++counts[type]);
    LayerEntry entry{.name = given_name.empty() ? usual_name : given_name,
                     .line = table.source().begin.line};
    fields.set_subject(fmt::format("layer {}: ", entry.name));
    if (entry.name.find('/') != std::string::npos)
      fields.reject("name", "a name cannot hold a slash");

    for (const std::string& source : fields.texts("from")) {
      if (!outputs.contains(source))
        fields.reject("from", fmt::format("no layer above it is named {}", quoted_start(source)));
      entry.inputs.push_back(outputs[source]);
    }
    if (entry.inputs.empty()) entry.inputs.push_back({entries.size()});
    entry.draft = read_layer(type, fields);
    fields.finish();
    if (!outputs.emplace(entry.name, Graph::Value{entries.size() + 1}).second)
      fields.reject("name", "the name is taken");
    entries.push_back(std::move(entry));
  }
  return entries;
}

Graph build(Graph graph, const std::vector<LayerEntry>& entries, std::int64_t classes,
            const Path& path) {
  try {
    for (const LayerEntry& entry : entries)
      graph.add(entry.name, entry.draft.make(std::max<std::int64_t>(classes, 1)), entry.inputs);
    graph.check_complete();
    if (graph.outputs() < classes ||
        (graph.objective() == Objective::kNextWord && graph.outputs() > classes)) {
      throw LayerError(
          graph.name(), entries.back().name,
          fmt::format("gives {} outputs, but the data has {} classes; write outputs = \"classes\"",
                      graph.outputs(), classes));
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

/// Comments, spacing and the run's length do not count.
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

Definition parse_model_file(const std::string& text, const Path& path) {
  const toml::table file = parse_toml(text, path);
  Fields fields(file, path);
  Definition model{
      .name = fields.text("name", composed(path.stem().string())),
      .input = InputKind::kAny,
      .regression = fields.choice("loss", {"cross-entropy", "mse"}, "cross-entropy") == "mse",
      .image_size = fields.integer("image-size", 224),
      .source = text};
  if (const toml::node* recipe = fields.find("recipe")) {
    if (!recipe->is_table()) fields.reject("recipe", "the recipe is one table, headed [recipe]");
    model.recipe = read_recipe({*recipe->as_table(), path, "recipe: "});
  }
  const toml::node* layers = fields.find("layer");
  fields.finish();
  if (layers == nullptr || !layers->is_array_of_tables())
    fields.reject("layer", "a model needs layers, each headed [[layer]]");

  const std::vector<LayerEntry> entries = read_layers(*layers->as_array(), path);
  for (const LayerEntry& entry : entries) model.input = std::max(model.input, entry.draft.input);
  Objective objective = model.input == InputKind::kWords ? Objective::kNextWord : Objective::kClass;
  if (model.regression) {
    if (objective == Objective::kNextWord)
      fields.reject("loss", "a model of words predicts the next one, by cross-entropy");
    objective = Objective::kNumber;
  }
  model.build = [=, name = model.name](const Shape& sample, std::int64_t classes) {
    return build(Graph(name, sample, objective), entries, classes, path);
  };
  model.head = entries.back().name;
  model.workload.batch = model.recipe.batch;
  model.fingerprint = fingerprint_of(file);
  return model;
}

}  // namespace halay::models
