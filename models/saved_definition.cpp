#include "models/saved_definition.h"

#include "core/base/files.h"
#include "core/base/text.h"
#include "halay/models/catalog.h"
#include "halay/models/model_file.h"
#include "models/hugging_face/definitions.h"

namespace halay::models {
namespace {

constexpr const char* kSourceKey = "halay.model_file";
constexpr const char* kValuesKey = "halay.model_values";
constexpr const char* kConfigKey = "halay.model_config";
constexpr std::string_view kCompanionPrefix = "halay.model_folder/";

}  // namespace

Metadata metadata_of(const Definition& model) {
  Metadata metadata;
  if (!model.source.empty()) metadata[kSourceKey] = model.source;
  if (!model.changed_values.empty()) metadata[kValuesKey] = model.changed_values;
  if (hugging_face::is_pretrained(model)) metadata[kConfigKey] = model.config;
  for (const auto& [name, text] : model.companions)
    metadata[std::string(kCompanionPrefix) + name] = text;
  return metadata;
}

Metadata saved_companions(const Metadata& metadata) {
  Metadata companions;
  for (const auto& [key, text] : metadata) {
    if (key.starts_with(kCompanionPrefix)) companions[key.substr(kCompanionPrefix.size())] = text;
  }
  return companions;
}

bool has_saved_config(const Metadata& metadata) { return metadata.contains(kConfigKey); }

std::string saved_values(const Metadata& metadata) {
  return metadata.contains(kValuesKey) ? metadata.at(kValuesKey) : "";
}

Definition saved_definition(const std::string& name, const Metadata& metadata, const Path& path) {
  if (metadata.contains(kSourceKey)) return parse_model_file(metadata.at(kSourceKey), path);
  if (has_saved_config(metadata))
    return hugging_face::definition_of(metadata.at(kConfigKey), saved_companions(metadata), path);
  if (name.empty()) reject_file(path, "does not say which model it is for; add --model");
  if (const Definition* built_in = find(name)) return *built_in;
  reject_file(path, fmt::format("is for model {}, which is not built in", name));
}

}  // namespace halay::models
