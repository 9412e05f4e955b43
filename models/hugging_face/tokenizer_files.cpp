#include "models/hugging_face/tokenizer_files.h"

#include <algorithm>
#include <array>

#include "core/base/files.h"
#include "core/base/text.h"
#include "halay/data/tokenizer.h"
#include "models/hugging_face/config_reader.h"
#include "models/hugging_face/definitions.h"
#include "models/hugging_face/folder.h"

namespace halay::models::hugging_face {
namespace {

using nlohmann::json;

constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr std::array kCompanions{kTokenizerConfigFile, kSpecialTokensFile, "added_tokens.json",
                                 "chat_template.jinja"};
/// This class takes `tokenizer.json` as it is, whatever the model's type.
constexpr const char* kPlainClass = "PreTrainedTokenizerFast";

json companion_object(const Metadata& companions, const char* name, const Path& folder) {
  return companions.contains(name) ? parse_object(companions.at(name), folder / name)
                                   : json::object();
}

/// Returns the token that the companions name as the end of a text, or else a customary one.
std::optional<std::int32_t> end_id_of(const Tokenizer& tokenizer, const Metadata& companions,
                                      const Path& folder) {
  std::vector<std::string> names;
  for (const char* file : {kTokenizerConfigFile, kSpecialTokensFile}) {
    json token = companion_object(companions, file, folder).value("eos_token", json());
    if (token.is_object()) token = token.value("content", json());
    if (token.is_string()) names.push_back(token.get<std::string>());
  }
  names.insert(names.end(), {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"});
  for (const std::string& name : names) {
    if (const std::optional<std::int32_t> id = tokenizer.id_of(name)) return id;
  }
  return std::nullopt;
}

/// A BPE without merges gives each character its own id.
json characters_as_bpe(const std::string& characters) {
  const Tokenizer tokenizer = Tokenizer::from_characters(characters);
  json vocabulary = json::object();
  for (std::int32_t id = 0; id < tokenizer.size(); ++id)
    vocabulary[std::string(tokenizer.bytes_of(id))] = id;
  return {{"version", "1.0"},
          {"added_tokens", json::array()},
          {"normalizer", nullptr},
          {"pre_tokenizer", nullptr},
          {"post_processor", nullptr},
          {"decoder", {{"type", "Fuse"}}},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", json::array()}}}};
}

/// Returns the characters if `characters_as_bpe` has made this tokenizer, and otherwise "".
std::string characters_in(const std::string& text, const Path& path) {
  if (text.find("\"Fuse\"") == std::string::npos) return "";
  json file = parse_object(text, path);
  const json::json_pointer place("/model/vocab");
  if (!file.contains(place) || !file[place].is_object()) return "";
  std::map<json, std::string> by_id;
  for (const auto& entry : file[place].items()) by_id[entry.value()] = entry.key();
  std::string characters;
  for (const auto& entry : by_id) characters += entry.second;
  const auto count = std::count_if(characters.begin(), characters.end(),
                                   [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
  return count == std::ssize(by_id) && characters_as_bpe(characters) == file ? characters : "";
}

void set_tokenizer(TokenFormat& tokens, std::string text, const Path& path) {
  tokens.characters = characters_in(text, path);
  tokens.tokenizer = tokens.characters.empty() ? std::move(text) : "";
}

Tokenizer tokenizer_of(const TokenFormat& tokens, const Path& path) {
  return tokens.characters.empty() ? Tokenizer::from_json(tokens.tokenizer, path)
                                   : Tokenizer::from_characters(tokens.characters);
}

}  // namespace

Metadata read_tokenizer_companions(const Path& folder) {
  Metadata companions;
  for (const char* name : kCompanions) {
    if (std::string text = read_optional(folder, name); !text.empty())
      companions[name] = std::move(text);
  }
  return companions;
}

void add_own_tokenizer(Definition& model) {
  const Path path = model.folder / kTokenizerFile;
  std::string text = read_optional(model.folder, kTokenizerFile);
  if (text.empty()) return;
  set_tokenizer(model.tokens, std::move(text), path);
  if (!model.tokens.end_ids.empty()) return;
  try {
    const Tokenizer tokenizer = tokenizer_of(model.tokens, path);
    if (const auto id = end_id_of(tokenizer, model.companions, model.folder))
      model.tokens.end_ids = {*id};
  } catch (const InputError&) {
    // Token files need no tokenizer. Whatever reads a text reports this error.
    return;
  }
}

Definition with_tokenizer(Definition model, const Path& path) {
  if (model.input != InputKind::kTokens)
    throw InputError(fmt::format("--tokenizer does not fit {}, which reads no tokens", model.name));
  std::error_code ignored;
  const Path file = std::filesystem::is_directory(path, ignored) ? path / kTokenizerFile : path;
  const Path folder = file.parent_path();
  std::string text = read_optional(folder, file.filename());
  if (text.empty()) reject_file(file, "does not exist");
  set_tokenizer(model.tokens, std::move(text), file);
  const Tokenizer tokenizer = tokenizer_of(model.tokens, file);
  if (model.vocabulary == 0) model.vocabulary = tokenizer.size();
  if (tokenizer.size() > model.vocabulary) {
    reject_file(file, fmt::format("has {} tokens, but {} has a vocabulary of {}", tokenizer.size(),
                                  model.name, model.vocabulary));
  }

  for (const char* name : kCompanions) model.companions.erase(name);
  if (file.filename() == kTokenizerFile) model.companions.merge(read_tokenizer_companions(folder));
  // Without a class, AutoTokenizer would go by this model's type, and not by that of its source.
  json config = companion_object(model.companions, kTokenizerConfigFile, folder);
  config.emplace("tokenizer_class", kPlainClass);
  if (const auto id = end_id_of(tokenizer, model.companions, folder)) {
    config.emplace("eos_token", std::string(tokenizer.bytes_of(*id)));
    if (std::count(model.tokens.end_ids.begin(), model.tokens.end_ids.end(), *id) == 0) {
      model.tokens.end_ids = {*id};
      model.companions.erase(kGenerationFile);
    }
  }
  model.companions[kTokenizerConfigFile] = file_text(config);
  return model;
}

Metadata tokenizer_files(const TokenFormat& tokens, const Metadata& companions) {
  if (!tokens.characters.empty()) {
    return {{kTokenizerFile, file_text(characters_as_bpe(tokens.characters))},
            {kTokenizerConfigFile, file_text({{"tokenizer_class", kPlainClass},
                                              {"clean_up_tokenization_spaces", false}})}};
  }
  if (tokens.tokenizer.empty()) return {};
  Metadata files{{kTokenizerFile, tokens.tokenizer}};
  for (const char* name : kCompanions) {
    if (companions.contains(name)) files[name] = companions.at(name);
  }
  return files;
}

}  // namespace halay::models::hugging_face
