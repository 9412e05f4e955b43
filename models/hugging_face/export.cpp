#include "models/hugging_face/export.h"

#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/tensor_checks.h"
#include "core/base/text.h"
#include "core/graph/parameters.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "core/io/safetensors.h"
#include "models/hugging_face/architecture.h"
#include "models/hugging_face/definitions.h"
#include "models/hugging_face/tokenizer_files.h"

namespace halay::models::hugging_face {
namespace {

namespace fs = std::filesystem;
// Programs often list the values of id2label, so its keys must stay in the classes' order.
using json = nlohmann::ordered_json;

void describe_language_model(json& config, const Architecture& architecture, const Schema& schema) {
  const std::string family = architecture.type == "llama" ? "Llama" : "Qwen2";
  config["architectures"] = {architecture.type == "gpt2" ? "GPT2LMHeadModel"
                                                         : family + "ForCausalLM"};
  config["vocab_size"] = schema.classes;
  // A missing id would take the default of its type, which belongs to another tokenizer.
  const std::vector<std::int32_t> ends = schema.tokens.value_or(TokenFormat()).end_ids;
  if (ends.empty() || architecture.end_ids.empty() || architecture.end_ids[0] != ends[0]) {
    config["eos_token_id"] = ends.size() > 1 ? json(ends) : ends.empty() ? json() : json(ends[0]);
    config["bos_token_id"] = ends.empty() ? json() : json(ends[0]);
  }
}

void describe_classifier(json& config, const Architecture& architecture, const Schema& schema) {
  config["architectures"] = {"ViTForImageClassification"};
  const Shape& image = schema.sample;
  config["image_size"] = image[0] == image[1] ? json(image[0]) : json::array({image[0], image[1]});
  config["num_channels"] = image[2];
  config.erase("num_labels");
  // Numbered classes have kept their rows of the classifier, and so they keep their names.
  const bool keeps_names =
      schema.class_names.empty() && std::ssize(architecture.class_names) == schema.classes;
  json names = json::object();
  json indices = json::object();
  for (std::int64_t index = 0; index < schema.classes; ++index) {
    const std::string name =
        keeps_names ? architecture.class_names[index] : schema.class_name(index);
    names[std::to_string(index)] = name;
    indices[name] = index;
  }
  config["id2label"] = std::move(names);
  config["label2id"] = std::move(indices);
}

std::string image_processor_of(const Schema& schema) {
  const Normalization& normalization = schema.normalization;
  json processor{{"image_processor_type", "ViTImageProcessor"},
                 {"do_resize", true},
                 {"size", {{"height", schema.sample[0]}, {"width", schema.sample[1]}}},
                 {"resample", 2},
                 {"do_rescale", true},
                 {"rescale_factor", 1 / (schema.pixels.white > 1 ? schema.pixels.white : 255)},
                 {"do_normalize", !normalization.mean.empty()}};
  if (!normalization.mean.empty()) {
    processor["image_mean"] = normalization.mean;
    processor["image_std"] = normalization.deviation;
  }
  return json_text(processor, 2) + '\n';
}

/// Returns the folder's files but the weights, by their names.
Metadata text_files(const Definition& model, const Schema& schema) {
  const Architecture architecture = read_architecture(model.config, model.name);
  json config = json::parse(model.config);
  // `from_pretrained` would round the weights to the type that the config names.
  config["dtype"] = "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = "float32";
  config.erase("_name_or_path");
  Metadata files;
  if (architecture.reads_images()) {
    describe_classifier(config, architecture, schema);
    files[kImageProcessorFile] = image_processor_of(schema);
  } else {
    describe_language_model(config, architecture, schema);
    files = tokenizer_files(schema.tokens.value_or(TokenFormat()), model.companions);
    if (model.companions.contains(kGenerationFile))
      files[kGenerationFile] = model.companions.at(kGenerationFile);
  }
  files[kConfigFile] = json_text(config, 2) + '\n';
  return files;
}

/// Returns exactly the graph's tensors, with a tied one under its first name.
NamedTensors checked_weights(const Graph& graph, NamedTensors weights, const Path& origin) {
  NamedTensors kept;
  try {
    const ParameterLayout layout(graph);
    for (const Parameter& parameter : layout.parameters()) {
      find_fitting(weights, parameter.name, parameter.spec.shape);
      kept.insert(weights.extract(parameter.name));
    }
  } catch (const InputError& error) {
    reject_file(origin, error.what());
  }
  for (const auto& entry : weights) {
    if (!graph.ties().contains(entry.first))
      reject_file(origin, fmt::format("tensor {} has no place in {}", entry.first, graph.name()));
  }
  return kept;
}

}  // namespace

void write_folder(const Path& folder, const Definition& model, const Schema& schema,
                  NamedTensors weights, const Path& origin) {
  if (model.config.empty()) {
    throw InputError(
        fmt::format("model {} has no Hugging Face type; --format hf takes the built-in "
                    "transformers, and models that came from a Hugging Face folder",
                    model.name));
  }
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(folder, ignored)) &&
      !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored)))
    reject_file(folder, "exists, and export overwrites nothing; give a new or an empty folder");
  const TensorFile content{
      checked_weights(model.build(schema.sample, schema.classes), std::move(weights), origin),
      {{"format", "pt"}}};
  const Metadata files = text_files(model, schema);

  make_folder(folder);
  try {
    write_safetensors(folder / kWeightsFile, content);
    for (const auto& [name, text] : files) {
      if (name != kConfigFile) replace_file(folder / name, text);
    }
    // Nothing takes the folder for a model until it has this file.
    replace_file(folder / kConfigFile, files.at(kConfigFile));
  } catch (const Error&) {
    fs::remove(folder / kWeightsFile, ignored);
    for (const auto& entry : files) fs::remove(folder / entry.first, ignored);
    throw;
  }
}

}  // namespace halay::models::hugging_face
