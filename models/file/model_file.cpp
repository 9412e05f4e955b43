#include "halay/models/model_file.h"

#include <spdlog/fmt/ranges.h>

#include <sstream>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/graph/batch_binding.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"
#include "models/augmentation_choice.h"
#include "models/betas.h"
#include "models/file/layer_list.h"
#include "models/file/values.h"
#include "models/saved_definition.h"

namespace halay::models {
namespace {

/// The key takes the text that --betas does, or a list of the two numbers.
void read_betas(Fields& fields, Recipe& recipe) {
  const toml::node* node = fields.find("betas");
  if (node == nullptr) return;
  std::string text = node->value_or(std::string());
  if (const toml::array* numbers = node->as_array()) {
    for (const toml::node& number : *numbers)
      text += fmt::format("{}{}", text.empty() ? "" : ",", number.value_or(-1.0));
  }
  try {
    const Betas betas = Betas::parse(text);
    recipe.beta1 = betas.first;
    recipe.beta2 = betas.second;
  } catch (const InputError& error) {
    fields.reject("betas", fmt::format("betas {}", error.what()));
  }
}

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
  read_betas(fields, recipe);
  if (const double least = fields.number("min-lr").value_or(0); least > 0) {
    const double rate = recipe.learning_rate.value_or(0);
    if (least > rate) fields.reject("min-lr", "min-lr needs an lr that is at least as high");
    recipe.min_rate_fraction = least / rate;
  }
  recipe.epochs = fields.integer("epochs", recipe.epochs);
  recipe.steps = fields.integer("steps", 0);
  if (recipe.steps > 0 && fields.find("epochs") != nullptr)
    fields.reject("steps", "give epochs or steps, not both");
  recipe.window = fields.integer("window", 0);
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

std::string_view advice_on_classes(const Shape& output, const Shape& target) {
  if (without_trailing_ones(target).size() == 3)
    return "; a mask is H x W with a class number at each place, so convert one-hot and coloured "
           "masks";
  return output == target
             ? R"(; for several labels or numbers, set loss = "binary-cross-entropy" or "mse")"
             : "";
}

/// Returns why the graph's output does not fit the targets, or "" if it does. Without `schema`, the
/// data is made to fit the model.
std::string mismatch_of(const Graph& graph, std::int64_t classes, bool reads_tokens,
                        const Schema* schema) {
  const LossSpec loss = graph.loss_spec();
  const Shape& output = graph.output_shape();
  const bool has_classes = loss.traits.has_accuracy;
  if (reads_tokens) {
    if (output.size() != 2 || output[0] != graph.sample_shape()[0])
      return "the last layer must give logits for each token, not " + shape_text(output);
  } else if (schema != nullptr && !schema->target_shape.empty()) {
    const Shape& target = schema->target_shape;
    // A table's targets have their names and scales along the last axis.
    const bool has_columns = !schema->target_columns.empty() || !schema->target_scales.empty();
    if (has_columns
            ? output != target
            : without_trailing_ones(loss.targets[0].shape) != without_trailing_ones(target)) {
      return fmt::format(
          "the last layer must give {} for targets of {}, not {}{}",
          has_classes ? fmt::format("{}x{}", shape_text(without_trailing_ones(target)), classes)
                      : "the same shape",
          shape_text(target), shape_text(output),
          has_classes ? advice_on_classes(output, target) : "");
    }
  } else if ((schema != nullptr || loss.traits.has_perplexity) &&
             (has_classes ? output.size() != 1 : output != Shape{1})) {
    return fmt::format("the last layer must give {}, not {}{}",
                       has_classes ? "one logit for each class" : "1 number", shape_text(output),
                       output.size() > 1 ? "; add a flatten layer before the last dense one" : "");
  }
  if (!has_classes || (graph.output_count() >= classes &&
                       (!loss.traits.has_perplexity || graph.output_count() == classes)))
    return "";
  return fmt::format("gives {} outputs, but the data has {} classes; write {} = \"classes\"",
                     graph.output_count(), classes, output.size() == 3 ? "channels" : "outputs");
}

Graph build(Graph graph, const std::vector<LayerEntry>& entries, std::int64_t classes,
            bool reads_tokens, const Schema* schema, const Path& path) {
  try {
    for (const LayerEntry& entry : entries) {
      graph.add(entry.name, entry.draft.make(std::max<std::int64_t>(classes, 1)), entry.inputs);
      if (!entry.tied_to.empty()) graph.tie(entry.name + ".weight", entry.tied_to + ".weight");
    }
    graph.check_complete();
    std::string cause = mismatch_of(graph, classes, reads_tokens, schema);
    if (graph.loss_spec().traits.outputs == LossTraits::Outputs::kBinaryLogits &&
        graph.nodes().back().spec.kind == "sigmoid")
      cause =
          "a binary cross-entropy takes logits and applies the sigmoid itself; remove this layer";
    if (!cause.empty()) throw LayerError(graph.name(), entries.back().name, cause);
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

/// An embedding needs ids wherever it stands. Otherwise the first layer that needs images or
/// sequences decides, unless a reshape comes before it.
InputKind input_kind(const std::vector<LayerEntry>& entries) {
  InputKind kind = InputKind::kAny;
  bool is_decided = false;
  for (const LayerEntry& entry : entries) {
    const InputKind own = entry.draft.input;
    if (own == InputKind::kWords) return own;
    if (own == InputKind::kIds || !is_decided) kind = own;
    is_decided = is_decided || own != InputKind::kAny || entry.draft.reshapes;
  }
  return kind;
}

LossPointer loss_named(const std::string& name) {
  if (name == "mse") return losses::mean_squared_error();
  if (name == "mae") return losses::mean_absolute_error();
  return name == "cross-entropy" ? losses::cross_entropy() : losses::binary_cross_entropy();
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

/// Makes `model` predict the token after each of its input's tokens.
void take_tokens(Definition& model, const std::vector<LayerEntry>& entries, const Fields& file) {
  if (model.input != InputKind::kWords)
    file.reject("input", "a model of tokens needs an embedding without ids");
  model.input = InputKind::kTokens;
  std::int64_t& context = model.tokens.context;
  for (const LayerEntry& entry : entries) {
    const LayerDraft& draft = entry.draft;
    if (draft.context > 0 && (context == 0 || draft.context < context)) context = draft.context;
    if (draft.cure_for_looking_ahead.empty()) continue;
    reject_file(model.file,
                fmt::format("line {}: layer {}: it would see the tokens that the model is to "
                            "predict; write {}",
                            entry.line, entry.name, draft.cure_for_looking_ahead));
  }
}

/// The fingerprint ignores comments, spacing and the run's length.
std::string fingerprint_of(toml::table file) {
  if (toml::table* recipe = file["recipe"].as_table()) {
    recipe->erase("epochs");
    recipe->erase("steps");
  }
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
    throw InputError(fmt::format("{} is {}, and has no values to set", model.name,
                                 model.fingerprint.empty() ? "built in" : "a Hugging Face model"));
  return parse_model_file(model.source, model.file, list);
}

Definition parse_model_file(const std::string& text, const Path& path,
                            const std::string& changed_values) {
  const toml::table file = parse_toml(text, path);
  Fields fields(file, path);
  const std::string loss_name = fields.choice(
      "loss", {"cross-entropy", "binary-cross-entropy", "mse", "mae"}, "cross-entropy");
  Definition model{.name = fields.text("name", composed(path.stem().string())),
                   .input = InputKind::kAny,
                   .regression = loss_name == "mse" || loss_name == "mae",
                   .image_size = fields.integer("image-size", 224),
                   .source = text,
                   .file = path,
                   .changed_values = changed_values,
                   .binary = loss_name == "binary-cross-entropy"};
  if (const toml::node* recipe = fields.find("recipe")) {
    if (!recipe->is_table()) fields.reject("recipe", "the recipe is one table, headed [recipe]");
    model.recipe = read_recipe({*recipe->as_table(), path, "recipe: "});
  }
  const toml::table values = read_values(fields, path, changed_values);
  for (const auto& entry : values) model.values.emplace_back(entry.first.str());
  const std::string input = fields.choice("input", {"auto", "sequences", "tokens"}, "auto");
  const bool reads_tokens = input == "tokens";
  fields.find("layer");
  fields.finish();
  const std::vector<LayerEntry> entries = read_layers(fields, values, path);
  model.input = input_kind(entries);
  if (input == "sequences" && model.input != InputKind::kWords) model.input = InputKind::kSequences;
  const bool reads_words = model.input == InputKind::kWords;
  if ((model.regression || model.binary) && reads_words)
    fields.reject("loss", "a model of words predicts the next one, by cross-entropy");
  const LossPointer loss = reads_words ? losses::next_word() : loss_named(loss_name);
  if (reads_tokens) take_tokens(model, entries, fields);

  const auto make = [=, name = model.name, metadata = metadata_of(model)](
                        const Shape& sample, std::int64_t classes, const Schema* schema) {
    Graph graph(name, TensorSpec{TensorSpec::kInput, sample, input_type(entries)}, loss);
    graph.metadata = metadata;
    return build(std::move(graph), entries, classes, reads_tokens, schema, path);
  };
  model.build = [make](const Shape& sample, std::int64_t classes) {
    return make(sample, classes, nullptr);
  };
  model.build_checked = [make](const Schema& schema) {
    return make(schema.sample, schema.outputs(), &schema);
  };
  model.head = entries.back().name;
  model.workload.batch = model.recipe.batch;
  if (model.recipe.window > 0) model.workload.sample = {model.recipe.window};
  model.fingerprint = fingerprint_of(file);
  return model;
}

}  // namespace halay::models
