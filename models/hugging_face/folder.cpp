#include "models/hugging_face/folder.h"

#include <algorithm>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/encoding.h"
#include "core/io/safetensors_shards.h"
#include "models/hugging_face/architecture.h"
#include "models/hugging_face/config_reader.h"
#include "models/hugging_face/definitions.h"
#include "models/hugging_face/tokenizer_files.h"

namespace halay::models::hugging_face {
namespace {

namespace fs = std::filesystem;

/// A run's weights keep these texts in a header, which safetensors limits to 100 MB.
constexpr std::int64_t kLargestTextBytes = std::int64_t{40} << 20;

/// A link into the hub's cache may be broken, which reading the file then reports.
bool is_listed(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Old files hold causal masks and rotary frequencies, which follow from the config.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

}  // namespace

bool is_model_folder(const Path& path) { return is_listed(path / kConfigFile); }

std::string read_optional(const Path& folder, const std::string& name) {
  const Path path = folder / name;
  if (!is_listed(path)) return "";
  std::string text = decode_text(read_file(path, kLargestTextBytes), path);
  if (text.empty()) reject_file(path, "is empty");
  return text;
}

Definition read_folder(const Path& folder) {
  if (!is_model_folder(folder)) {
    reject_file(folder, is_listed(folder / "run.json")
                            ? "is a run folder; give it as --weights or --init"
                            : "has no config.json, so it is no Hugging Face model");
  }
  Metadata companions;
  for (const char* name : {kGenerationFile, kImageProcessorFile}) {
    if (std::string text = read_optional(folder, name); !text.empty())
      companions[name] = std::move(text);
  }
  companions.merge(read_tokenizer_companions(folder));
  Definition model = definition_of(read_optional(folder, kConfigFile), companions, folder);
  model.folder = folder;
  if (model.input == InputKind::kTokens) add_own_tokenizer(model);
  return model;
}

std::vector<Path> weight_files(const Path& folder) {
  if (is_listed(folder / kWeightsFile)) return {folder / kWeightsFile};
  const std::string index = read_optional(folder, kIndexFile);
  if (index.empty()) {
    const bool has_pickles = is_listed(folder / "pytorch_model.bin") ||
                             is_listed(folder / "pytorch_model.bin.index.json");
    reject_file(folder, has_pickles ? "holds its weights as pickles, which are never read since "
                                      "they can run code; save them again with save_pretrained"
                                    : fmt::format("has no {} and no {}", kWeightsFile, kIndexFile));
  }
  ConfigReader reader(parse_object(index, folder / kIndexFile), folder / kIndexFile);
  const nlohmann::json* map = reader.find("weight_map");
  if (map == nullptr || !map->is_object() || map->empty())
    reader.reject("weight_map", "must name each tensor's file");
  std::set<Path> files;
  for (const nlohmann::json& entry : *map) {
    const Path name = entry.is_string() ? entry.get<std::string>() : "";
    if (name.empty() || name.has_parent_path())
      reader.reject("weight_map", "must name only files of this folder");
    files.insert(folder / name);
  }
  return {files.begin(), files.end()};
}

NamedTensors open_weights(const Path& folder) {
  return open_shards(weight_files(folder), is_buffer);
}

void adopt_names(const Definition& model, NamedTensors& tensors) {
  if (model.config.empty()) return;
  const std::string type = read_architecture(model.config, model.name).type;
  const std::string body = type == "gpt2" ? "transformer." : type == "vit" ? "vit." : "model.";
  // A model that was saved without its head has no prefix on any name.
  const bool has_prefix = std::any_of(tensors.begin(), tensors.end(), [&](const auto& entry) {
    return entry.first.find(body) != std::string::npos;
  });
  NamedTensors renamed;
  for (auto& [name, tensor] : tensors) {
    if (is_buffer(name) || name.starts_with("pooler.") || name.starts_with("vit.pooler.")) continue;
    const bool keeps_name = has_prefix || name.starts_with(model.head + '.');
    renamed[keeps_name ? name : body + name] = std::move(tensor);
  }
  tensors = std::move(renamed);
}

}  // namespace halay::models::hugging_face
