#include "models/hugging_face/architecture.h"

#include <algorithm>
#include <tuple>

#include "core/base/text.h"
#include "core/io/unicode.h"
#include "models/hugging_face/config_reader.h"

// A missing key takes the default that `transformers` gives it.
namespace halay::models::hugging_face {
namespace {

using layers::ActivationFunction;
using nlohmann::json;

constexpr std::int64_t kMostLayers = 256;

ActivationFunction read_activation(ConfigReader& config, const std::string& key,
                                   const std::string& otherwise) {
  const std::string name = config.choice(
      key, {"gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "silu", "swish"}, otherwise);
  if (name == "gelu") return ActivationFunction::kGelu;
  return name.starts_with("gelu") ? ActivationFunction::kGeluTanh : ActivationFunction::kSilu;
}

void read_heads(ConfigReader& config, const std::string& key, std::int64_t otherwise,
                Architecture& model) {
  model.heads = model.key_heads = config.integer(key, otherwise, 1, 1 << 12);
  const bool has_size = model.type != "gpt2" && config.find("head_dim") != nullptr;
  if (!has_size && model.width % model.heads != 0)
    config.reject(key, fmt::format("must divide the width, {}", model.width));
  model.head_size = has_size ? config.integer("head_dim", {}) : model.width / model.heads;
  if (model.head_size <= ops::kMostHeadSize) return;
  config.reject(has_size ? "head_dim" : key,
                fmt::format("halay implements heads of up to {} values, and these have {}",
                            ops::kMostHeadSize, model.head_size));
}

/// `save_pretrained` names the class that it saved, which has a head for one task or none.
std::string read_class(ConfigReader& config, const std::vector<std::string>& classes) {
  const json* names = config.find("architectures");
  if (names == nullptr) return classes[0];
  for (const std::string& name : classes) {
    if (*names == json::array({name})) return name;
  }
  config.reject("architectures", "halay implements only " + alternatives(classes));
}

void read_vocabulary(ConfigReader& config, std::int64_t otherwise, Architecture& model) {
  model.vocabulary = config.integer("vocab_size", otherwise);
  model.ties_embedding = config.truth("tie_word_embeddings", model.type == "gpt2");
  model.end_ids = config.ids("eos_token_id");
  config.require("is_causal", true);
  config.allow({"id2label", "label2id", "problem_type", "is_decoder"});
}

void read_gpt2(ConfigReader& config, Architecture& model) {
  read_class(config, {"GPT2LMHeadModel", "GPT2Model"});
  model.layers = config.integer("n_layer", 12, 1, kMostLayers);
  model.width = config.integer("n_embd", 768);
  model.inner_width = config.integer("n_inner", 4 * model.width);
  read_heads(config, "n_head", 12, model);
  model.activation = read_activation(config, "activation_function", "gelu_new");
  model.norm_epsilon = config.positive("layer_norm_epsilon", 1e-5);
  model.embedding_dropout = config.rate("embd_pdrop", 0.1);
  model.attention_dropout = config.rate("attn_pdrop", 0.1);
  model.residual_dropout = config.rate("resid_pdrop", 0.1);
  model.scales_by_head_size = config.truth("scale_attn_weights", true);
  model.scales_by_layer = config.truth("scale_attn_by_inverse_layer_idx", false);
  model.context = config.integer("n_positions", 1024);
  read_vocabulary(config, 50257, model);
  // The summary belongs to another head, and halay's attention is in float32 already.
  config.allow({"n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn",
                "summary_activation", "summary_first_dropout", "summary_proj_to_labels",
                "summary_type", "summary_use_proj"});
}

/// Version 5 of `transformers` writes rope_parameters, in place of rope_scaling and rope_theta.
void read_rotary(ConfigReader& config, Architecture& model) {
  config.require("partial_rotary_factor", 1);
  config.require("rope_interleaved", false);
  config.allow({"rope_parameters"});
  const json* scaling = config.find("rope_scaling");
  ConfigReader rope =
      config.child(scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters");
  model.rotary = {model.head_size, rope.positive("rope_theta", config.positive("rope_theta", 1e4))};
  rope.require("partial_rotary_factor", 1);
  const std::vector<std::string> kinds{"default", "llama3"};
  if (rope.choice("rope_type", kinds, rope.choice("type", kinds, "default")) == "llama3") {
    const layers::Llama3Scaling llama3{
        rope.positive("factor", {}), rope.positive("low_freq_factor", {}),
        rope.positive("high_freq_factor", {}),
        rope.integer("original_max_position_embeddings", model.context)};
    if (llama3.high_frequency_factor <= llama3.low_frequency_factor)
      rope.reject("high_freq_factor", "must be above low_freq_factor");
    model.rotary.scaling = llama3;
  }
  rope.finish();
}

void refuse_sliding_windows(ConfigReader& config) {
  config.require("use_sliding_window", false);
  config.allow({"sliding_window", "max_window_layers"});
  const json* kinds = config.find("layer_types");
  if (kinds != nullptr && std::any_of(kinds->begin(), kinds->end(),
                                      [](const json& kind) { return kind != "full_attention"; }))
    config.reject("layer_types", "halay implements only full_attention");
}

void read_llama(ConfigReader& config, Architecture& model) {
  const bool is_qwen2 = model.type == "qwen2";
  const std::string family = is_qwen2 ? "Qwen2" : "Llama";
  read_class(config, {family + "ForCausalLM", family + "Model"});
  model.layers = config.integer("num_hidden_layers", 32, 1, kMostLayers);
  model.width = config.integer("hidden_size", 4096);
  model.inner_width = config.integer("intermediate_size", is_qwen2 ? 22016 : 11008);
  read_heads(config, "num_attention_heads", 32, model);
  model.key_heads = config.integer("num_key_value_heads", model.heads);
  if (model.heads % model.key_heads != 0)
    config.reject("num_key_value_heads", fmt::format("must divide the {} heads", model.heads));
  model.activation = read_activation(config, "hidden_act", "silu");
  model.norm_epsilon = config.positive("rms_norm_eps", 1e-6);
  model.attention_dropout = config.rate("attention_dropout", 0);
  model.context = config.integer("max_position_embeddings", is_qwen2 ? 32768 : 2048);
  read_vocabulary(config, is_qwen2 ? 151936 : 32000, model);
  read_rotary(config, model);
  // PyTorch counts a negative index from the end.
  if (config.find("pad_token_id") != nullptr) {
    const std::int64_t id =
        config.integer("pad_token_id", {}, -model.vocabulary, model.vocabulary - 1);
    model.padding_id = id < 0 ? id + model.vocabulary : id;
  }
  if (is_qwen2) {
    model.attention_output_bias = model.inner_bias = false;
    return refuse_sliding_windows(config);
  }
  model.query_bias = model.attention_output_bias = config.truth("attention_bias", false);
  model.inner_bias = config.truth("mlp_bias", false);
  config.allow({"is_llama_config", "pretraining_tp"});
}

void read_labels(ConfigReader& config, Architecture& model) {
  const json* labels = config.find("id2label");
  model.classes = config.integer("num_labels", 2, 0);
  if (labels == nullptr) return;
  model.classes = static_cast<std::int64_t>(labels->size());
  bool are_named = false;
  for (std::int64_t index = 0; index < model.classes; ++index) {
    const auto label = labels->find(std::to_string(index));
    if (label == labels->end() || !(label->is_string() || label->is_number()))
      config.reject("id2label", fmt::format("must give class {} a name", index));
    model.class_names.push_back(label->is_string() ? composed(label->get<std::string>())
                                                   : label->dump());
    are_named = are_named || model.class_names.back() != fmt::format("LABEL_{}", index);
  }
  if (!are_named) model.class_names.clear();
}

void read_vit(ConfigReader& config, Architecture& model) {
  model.layers = config.integer("num_hidden_layers", 12, 1, kMostLayers);
  model.width = config.integer("hidden_size", 768);
  model.inner_width = config.integer("intermediate_size", 3072);
  read_heads(config, "num_attention_heads", 12, model);
  model.activation = read_activation(config, "hidden_act", "gelu");
  model.norm_epsilon = config.positive("layer_norm_eps", 1e-12);
  model.query_bias = config.truth("qkv_bias", true);
  model.embedding_dropout = model.residual_dropout = config.rate("hidden_dropout_prob", 0);
  model.attention_dropout = config.rate("attention_probs_dropout_prob", 0);
  const std::int64_t side = config.side("image_size", 224);
  model.image = {side, side, config.integer("num_channels", 3, 1, 1 << 10)};
  model.patch_size = config.side("patch_size", 16);
  config.require("problem_type", "single_label_classification");
  config.require("is_causal", false);
  if (read_class(config, {"ViTForImageClassification", "ViTModel"}) != "ViTModel")
    read_labels(config, model);
  // A classifier has no decoder, no pooler and no embedding to tie.
  config.allow({"id2label", "label2id", "num_labels", "encoder_stride", "pooler_act",
                "pooler_output_size", "tie_word_embeddings"});
}

/// Old versions of `transformers` saved their defaults for generating, and their own switches.
void allow_common_keys(ConfigReader& config) {
  config.allow({"dtype", "torch_dtype", "use_cache", "return_dict", "output_attentions",
                "output_hidden_states", "output_past", "torchscript", "gradient_checkpointing",
                "chunk_size_feed_forward", "attn_implementation", "task_specific_params",
                "finetuning_task", "tokenizer_class", "transformers.js_config", "unsloth_fixed"});
  config.allow({"bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "unk_token_id"});
  config.allow({"do_sample", "temperature", "top_k", "top_p", "typical_p", "max_length",
                "min_length", "num_beams", "num_beam_groups", "num_return_sequences",
                "diversity_penalty", "length_penalty", "repetition_penalty", "early_stopping",
                "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"});
  config.require("pruned_heads", json::object());
}

}  // namespace

Architecture read_architecture(const std::string& config, const Path& path) {
  ConfigReader reader(parse_object(config, path), path);
  Architecture model{.type = reader.choice("model_type", {"gpt2", "llama", "qwen2", "vit"}, {})};
  if (model.type == "gpt2") {
    read_gpt2(reader, model);
  } else if (model.type == "vit") {
    read_vit(reader, model);
  } else {
    read_llama(reader, model);
  }
  model.initial_deviation = reader.positive("initializer_range", 0.02);
  allow_common_keys(reader);
  reader.finish();
  return model;
}

std::vector<std::string> hidden_differences(const Architecture& one, const Architecture& other) {
  std::vector<std::string> names;
  const auto compare = [&](const char* name, const auto& value_of) {
    if (value_of(one) != value_of(other)) names.emplace_back(name);
  };
  compare("the heads",
          [](const Architecture& model) { return std::pair(model.heads, model.key_heads); });
  compare("the activation", [](const Architecture& model) { return model.activation; });
  compare("the norms' epsilon", [](const Architecture& model) { return model.norm_epsilon; });
  compare("the attention's scale", [](const Architecture& model) {
    return std::pair(model.scales_by_head_size, model.scales_by_layer);
  });
  compare("the rotary positions", [](const Architecture& model) {
    const auto scaling = model.rotary.scaling.value_or(layers::Llama3Scaling{.factor = 1});
    return std::tuple(model.rotary.base, scaling.factor, scaling.low_frequency_factor,
                      scaling.high_frequency_factor, scaling.original_context);
  });
  return names;
}

}  // namespace halay::models::hugging_face
