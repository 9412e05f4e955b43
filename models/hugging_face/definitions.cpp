#include "models/hugging_face/definitions.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "models/hugging_face/architecture.h"
#include "models/hugging_face/config_reader.h"
#include "models/saved_definition.h"

namespace halay::models::hugging_face {
namespace {

using nlohmann::json;

constexpr std::int64_t kLongestTimedWindow = 256;
constexpr std::int64_t kLongestUsualWindow = 1024;

Definition common_definition(const Architecture& architecture, const std::string& name,
                             const std::string& config, Recipe recipe) {
  Definition model{.name = name, .recipe = std::move(recipe), .config = config};
  model.build = [architecture, name](const Shape& sample, std::int64_t classes) {
    return build_graph(architecture, name, sample, classes);
  };
  if (architecture.reads_images()) {
    model.head = "classifier";
    model.image_size = architecture.image[0];
    model.workload = {architecture.image, std::max<std::int64_t>(architecture.classes, 2), 2};
    return model;
  }
  model.head = "lm_head";
  model.input = InputKind::kTokens;
  model.vocabulary = architecture.vocabulary;
  model.tokens.context = architecture.context;
  model.workload = {{std::min(architecture.context, kLongestTimedWindow)}, model.vocabulary, 2};
  return model;
}

Definition built_in(const std::string& name, const std::string& config, Recipe recipe) {
  return common_definition(read_architecture(config, name), name, config, std::move(recipe));
}

std::string gpt2_config(std::int64_t vocabulary, std::int64_t context, std::int64_t width,
                        std::int64_t layers, std::int64_t heads) {
  return fmt::format(R"({{"model_type": "gpt2", "vocab_size": {}, "n_positions": {}, "n_embd": {},
                         "n_layer": {}, "n_head": {}, "activation_function": "gelu_new",
                         "embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}})",
                     vocabulary, context, width, layers, heads);
}

Recipe adamw_along_a_cosine(double rate, double decay, std::int64_t batch,
                            std::int64_t warmup_steps, std::int64_t epochs) {
  return {.optimizer = "adamw",
          .learning_rate = rate,
          .weight_decay = decay,
          .clip_norm = 1,
          .batch = batch,
          .warmup_steps = warmup_steps,
          .schedule = "cosine",
          .epochs = epochs};
}

/// This is nanoGPT's model and recipe for CPUs. Its vocabulary is that of its text.
Definition gpt_mini() {
  Recipe recipe = adamw_along_a_cosine(1e-3, 0.1, 12, 100, 1);
  recipe.beta2 = 0.99;
  recipe.min_rate_fraction = 0.1;
  recipe.steps = 2000;
  recipe.window = 64;
  Definition model = built_in("gpt-mini", gpt2_config(65, 64, 128, 4, 4), recipe);
  model.vocabulary = 0;
  model.workload.batch = recipe.batch;
  return model;
}

/// Reads a value for each channel, of which the file may give one for all.
std::vector<float> channel_values(ConfigReader& processor, const std::string& key,
                                  std::int64_t channels, double least) {
  const json* given = processor.find(key);
  if (given == nullptr) return std::vector(channels, 0.5F);
  std::vector<float> values;
  for (const json& value : given->is_array() ? *given : json(channels, *given)) {
    if (value.is_number() && value.get<double>() >= least && value.get<double>() <= 1e6)
      values.push_back(value.get<float>());
  }
  if (std::ssize(values) == channels && (!given->is_array() || given->size() == values.size()))
    return values;
  processor.reject(key, fmt::format("must give each of {} a number from {:g} to 1e6",
                                    counted(channels, "channel"), least));
}

/// halay divides pixels by 255, so another rescaling becomes part of the normalisation.
Normalization read_image_processor(const std::string& text, const Path& path, const Shape& image) {
  ConfigReader processor(parse_object(text, path), path);
  if (processor.truth("do_resize", true) && processor.side("size", image[0]) != image[0])
    processor.reject("size", fmt::format("must be the model's image_size, {}", image[0]));
  // halay's own filter is bilinear, which Pillow numbers 2.
  processor.require("resample", 2);
  processor.require("data_format", "channels_first");
  Normalization result{std::vector(image[2], 0.0F), std::vector(image[2], 1.0F)};
  if (processor.truth("do_normalize", true)) {
    result = {channel_values(processor, "image_mean", image[2], -1e6),
              channel_values(processor, "image_std", image[2], 1e-6)};
  }
  const double rescaling =
      processor.truth("do_rescale", true) ? processor.positive("rescale_factor", 1.0 / 255) : 1;
  for (std::vector<float>* values : {&result.mean, &result.deviation}) {
    for (float& value : *values) value = static_cast<float>(value / (255 * rescaling));
  }
  processor.allow({"size", "image_mean", "image_std", "rescale_factor", "do_convert_rgb",
                   "default_to_square", "disable_grouping", "image_processor_type",
                   "feature_extractor_type", "processor_class"});
  processor.finish();
  return result;
}

}  // namespace

std::vector<Definition> built_in_transformers() {
  Recipe language = adamw_along_a_cosine(3e-4, 0.1, 8, 500, 1);
  language.beta2 = 0.95;
  language.min_rate_fraction = 0.1;
  Recipe vision = adamw_along_a_cosine(1e-4, 0.05, 32, 1000, 90);
  vision.augment = "crop,flip,normalize";
  vision.flips_known_data_only = true;
  return {gpt_mini(), built_in("gpt2", gpt2_config(50257, 1024, 768, 12, 12), language),
          built_in("smollm2-135m",
                   R"({"model_type": "llama", "vocab_size": 49152, "hidden_size": 576,
                       "intermediate_size": 1536, "num_hidden_layers": 30,
                       "num_attention_heads": 9, "num_key_value_heads": 3, "rms_norm_eps": 1e-5,
                       "max_position_embeddings": 8192, "rope_theta": 100000.0,
                       "tie_word_embeddings": true})",
                   language),
          built_in("vit-base", R"({"model_type": "vit", "num_labels": 1000})", vision)};
}

Definition definition_of(const std::string& config, const Metadata& companions,
                         const Path& origin) {
  const auto path_of = [&](const char* file) {
    std::error_code ignored;
    return std::filesystem::is_directory(origin, ignored) ? origin / file : origin;
  };
  const Architecture architecture = read_architecture(config, path_of(kConfigFile));
  Definition model = common_definition(architecture, architecture.type, config,
                                       adamw_along_a_cosine(5e-5, 0.01, 8, 20, 3));
  model.companions = companions;
  const std::string plain = parse_object(config, origin).dump();
  model.fingerprint = Checksum().add(std::as_bytes(std::span(plain))).text();
  model.image = architecture.image;
  if (architecture.reads_images() && companions.contains(kImageProcessorFile)) {
    model.normalization = read_image_processor(companions.at(kImageProcessorFile),
                                               path_of(kImageProcessorFile), model.image);
    model.recipe.augment = "normalize";
  }

  std::vector<std::int32_t> ends = architecture.end_ids;
  if (companions.contains(kGenerationFile)) {
    const Path path = path_of(kGenerationFile);
    ConfigReader generation(parse_object(companions.at(kGenerationFile), path), path);
    for (const std::int32_t id : generation.ids("eos_token_id")) ends.push_back(id);
  }
  // A config that shrinks a model's vocabulary often keeps the large model's id.
  for (const std::int32_t id : ends) {
    std::vector<std::int32_t>& kept = model.tokens.end_ids;
    if (id < model.vocabulary && std::count(kept.begin(), kept.end(), id) == 0) kept.push_back(id);
  }

  model.build = [architecture, metadata = metadata_of(model)](const Shape& sample,
                                                              std::int64_t classes) {
    if (architecture.reads_images() && sample != architecture.image) {
      throw InputError(
          fmt::format("this ViT takes images of {}, but these are {}; halay scales only image "
                      "files, and not arrays",
                      shape_text(architecture.image), shape_text(sample)));
    }
    Graph graph = build_graph(architecture, architecture.type, sample, classes);
    graph.metadata = metadata;
    return graph;
  };
  return model;
}

Schema usual_schema(const Definition& model) {
  if (model.input == InputKind::kTokens) {
    const std::int64_t context = model.tokens.context;
    return {.sample = {context > 0 ? std::min(context, kLongestUsualWindow) : kLongestUsualWindow},
            .classes = model.vocabulary,
            .tokens = model.tokens};
  }
  const Architecture architecture = read_architecture(model.config, model.name);
  return {.sample = architecture.image,
          .classes = architecture.classes,
          .class_names = architecture.class_names,
          .label = DataOptions().label,
          .normalization = model.normalization};
}

}  // namespace halay::models::hugging_face
