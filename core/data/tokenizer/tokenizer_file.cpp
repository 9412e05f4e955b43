#include <algorithm>
#include <array>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/tokenizer/byte_level_tokenizer.h"
#include "core/io/json.h"
#include "core/io/unicode.h"

namespace halay {
namespace tokenizer {
namespace {

using nlohmann::json;
using Names = std::initializer_list<std::string_view>;

/// Weights hold the file in a header of at most 100 MB.
constexpr std::int64_t kLargestFileBytes = 64 << 20;
constexpr std::int64_t kMostIds = 1 << 22;
constexpr std::size_t kMostSteps = 32;
constexpr std::size_t kLongestAddedTokenBytes = 1024;

/// A part of the file, such as its model, whose errors name it.
class Section {
 public:
  Section(const json& value, std::string name) : value_(value), name_(std::move(name)) {
    if (!value.is_object()) throw InputError(name_ + " is missing, or is no object");
  }

  /// Returns null for a key that is missing.
  const json& operator[](const char* key) const {
    static const json missing;
    const auto found = value_.find(key);
    return found == value_.end() ? missing : *found;
  }

  bool flag(const char* key, bool otherwise) const {
    const json& value = (*this)[key];
    if (!value.is_null() && !value.is_boolean()) reject(key, "true or false");
    return value.is_null() ? otherwise : value.get<bool>();
  }

  std::string text(const char* key) const {
    if (!(*this)[key].is_string()) reject(key, "a string");
    return (*this)[key].get<std::string>();
  }

  const json& list(const char* key) const {
    if (!(*this)[key].is_array()) reject(key, "a list");
    return (*this)[key];
  }

  /// Returns the place of the key's value among `names`.
  std::size_t choice(const char* key, Names names) const {
    const json& value = (*this)[key];
    const auto* found =
        std::find(names.begin(), names.end(), value.is_string() ? text(key) : std::string());
    if (found == names.end()) reject(key, alternatives({names.begin(), names.end()}));
    return found - names.begin();
  }

  /// Refuses a setting that is switched on.
  void require_off(const char* key) const {
    const json& value = (*this)[key];
    const bool is_off = value.is_null() || value == false || value == 0 ||  // NOLINT: it is JSON.
                        (value.is_string() && text(key).empty());
    if (!is_off) reject(key, "null");
  }

  void require_keys_among(Names known) const {
    for (const auto& item : value_.items()) {
      if (std::find(known.begin(), known.end(), item.key()) != known.end()) continue;
      throw InputError(fmt::format("{} has the key {}, which halay does not implement", name_,
                                   quoted_start(item.key())));
    }
  }

  [[noreturn]] void reject(const char* key, std::string_view wanted) const {
    throw InputError(fmt::format("{} has {} = {:.60}, but halay takes only {}", name_, key,
                                 (*this)[key].dump(-1, ' ', true), wanted));
  }

 private:
  const json& value_;
  std::string name_;
};

void read_normalizer(const json& value, std::vector<NormalForm>& forms) {
  if (value.is_null()) return;
  const Section normalizer(value, "the normalizer");
  const std::size_t type = normalizer.choice("type", {"NFC", "NFD", "NFKC", "NFKD", "Sequence"});
  normalizer.require_keys_among({"type", "normalizers"});
  if (normalizer.text("type") != "Sequence") return forms.push_back(static_cast<NormalForm>(type));
  for (const json& inner : normalizer.list("normalizers")) read_normalizer(inner, forms);
}

SplitStep read_split(const Section& split) {
  split.require_keys_among({"type", "pattern", "behavior", "invert"});
  const Section pattern(split["pattern"], "the pattern of Split");
  const std::size_t behavior = split.choice(
      "behavior", {"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"});
  return {.pattern = pattern["String"].is_null() ? Pattern::regex(pattern.text("Regex"))
                                                 : Pattern::literal(pattern.text("String")),
          .behavior = static_cast<SplitStep::Behavior>(behavior),
          .invert = split.flag("invert", false)};
}

void read_pre_tokenizer(const json& value, std::vector<SplitStep>& steps) {
  if (value.is_null()) return;
  const Section step(value, "the pre_tokenizer");
  step.choice("type", {"ByteLevel", "Split", "Digits", "Sequence"});
  const std::string type = step.text("type");
  if (type == "Sequence") {
    step.require_keys_among({"type", "pretokenizers"});
    for (const json& inner : step.list("pretokenizers")) read_pre_tokenizer(inner, steps);
  } else if (type == "Split") {
    steps.push_back(read_split(step));
  } else if (type == "Digits") {
    step.require_keys_among({"type", "individual_digits"});
    steps.push_back(SplitStep::digits(step.flag("individual_digits", false)));
  } else {
    step.require_keys_among({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    steps.push_back(
        SplitStep::byte_level(step.flag("add_prefix_space", true), step.flag("use_regex", true)));
  }
  if (steps.size() > kMostSteps)
    throw InputError(fmt::format("the pre_tokenizer has over {} steps", kMostSteps));
}

/// Reads the model and the added tokens.
class VocabularyReader {
 public:
  VocabularyReader(const Section& model, Stages& stages) : stages_(stages) {
    if (!model["vocab"].is_object() || model["vocab"].empty())
      model.reject("vocab", "an object of tokens and their ids");
    const bool ignores_merges = model.flag("ignore_merges", false);
    for (const auto& item : model["vocab"].items())
      read_token(item.key(), item.value(), ignores_merges);
    next_id_ = static_cast<std::int32_t>(ids_.size());
    std::int32_t rank = 0;
    for (const json& merge : model.list("merges")) read_merge(merge, rank++);
    if (!model["unk_token"].is_null())
      stages.bpe.unknown_id = id_of(model.text("unk_token"), "the unk_token is");
    stages.bpe.fuses_unknown = model.flag("fuse_unk", false);
  }

  /// As in the `tokenizers` library, a new token takes the next id, whatever id the file gives.
  void read_added_token(const Section& entry) {
    entry.require_keys_among(
        {"id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    AddedToken token{.content = entry.text("content"),
                     .single_word = entry.flag("single_word", false),
                     .lstrip = entry.flag("lstrip", false),
                     .rstrip = entry.flag("rstrip", false)};
    if (token.content.empty()) return;
    if (token.content.size() > kLongestAddedTokenBytes)
      entry.reject("content", fmt::format("up to {} bytes", kLongestAddedTokenBytes));
    token.id = ids_.try_emplace(token.content, next_id_).first->second;
    next_id_ = std::max(next_id_, token.id + 1);
    // An ordinary token may be added too, and then still stands for the bytes that it spells.
    if (token.id >= std::ssize(tokens_) || tokens_[token.id].empty())
      set_bytes(token.id, token.content);
    if (!entry.flag("normalized", !entry.flag("special", false)))
      return stages_.raw_tokens.add(token);
    token.content = normalized_text(token.content, stages_.forms);
    stages_.normalized_tokens.add(token);
  }

  std::vector<std::string> take_tokens() { return std::move(tokens_); }

 private:
  void set_bytes(std::int32_t id, std::string bytes) {
    if (id >= std::ssize(tokens_)) tokens_.resize(id + 1);
    tokens_[id] = std::move(bytes);
  }

  void read_token(const std::string& spelling, const json& value, bool is_whole_word) {
    if (!value.is_number_unsigned() || value.get<std::uint64_t>() >= kMostIds) {
      throw InputError(fmt::format("the id of the token {} is no whole number below {}",
                                   quoted_start(spelling), kMostIds));
    }
    const auto id = value.get<std::int32_t>();
    ids_.emplace(spelling, id);
    const std::optional<std::string> bytes = bytes_of_spelling(spelling);
    set_bytes(id, bytes.value_or(spelling));
    if (!bytes) return;
    if (bytes->size() == 1) stages_.bpe.byte_ids[static_cast<unsigned char>(bytes->front())] = id;
    if (is_whole_word) stages_.bpe.whole_words.emplace(*bytes, id);
  }

  std::int32_t id_of(const std::string& spelling, std::string_view user) const {
    if (const auto found = ids_.find(spelling); found != ids_.end()) return found->second;
    throw InputError(fmt::format("{} {}, which the vocab lacks", user, quoted_start(spelling)));
  }

  /// Older files spell a merge as one string, with a space between its two tokens.
  void read_merge(const json& merge, std::int32_t rank) {
    std::array<std::string, 2> pair;
    const std::string_view line =
        merge.is_string() ? merge.get_ref<const std::string&>() : std::string_view();
    if (line.starts_with("#version")) return;
    if (std::count(line.begin(), line.end(), ' ') == 1) {
      pair[0] = line.substr(0, line.find(' '));
      pair[1] = line.substr(line.find(' ') + 1);
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string()) {
      pair = {merge[0].get<std::string>(), merge[1].get<std::string>()};
    } else {
      throw InputError(fmt::format("merge {} is no pair of tokens", rank + 1));
    }
    const std::int32_t left = id_of(pair[0], "a merge takes");
    const std::int32_t right = id_of(pair[1], "a merge takes");
    stages_.bpe.merges[BpeTables::key_of(left, right)] = {
        rank, id_of(pair[0] + pair[1], "a merge gives")};
  }

  Stages& stages_;
  std::unordered_map<std::string, std::int32_t> ids_;
  std::vector<std::string> tokens_;
  std::int32_t next_id_ = 0;
};

void check_model(const Section& model) {
  // The oldest files name no type.
  if (!model["type"].is_null() || model["merges"].is_null()) model.choice("type", {"BPE"});
  for (const char* key :
       {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"})
    model.require_off(key);
  model.require_keys_among({"type", "dropout", "unk_token", "continuing_subword_prefix",
                            "end_of_word_suffix", "fuse_unk", "byte_fallback", "ignore_merges",
                            "vocab", "merges"});
}

std::shared_ptr<ByteLevelTokenizer> read_tokenizer(const Section& file) {
  const Section model(file["model"], "the model");
  check_model(model);
  // The post_processor only adds special tokens, which halay never asks it to.
  file.require_keys_among({"version", "truncation", "padding", "added_tokens", "normalizer",
                           "pre_tokenizer", "post_processor", "decoder", "model"});
  for (const char* key : {"truncation", "padding"}) file.require_off(key);
  Stages stages;
  read_normalizer(file["normalizer"], stages.forms);
  read_pre_tokenizer(file["pre_tokenizer"], stages.steps);
  const auto spells = [](const SplitStep& step) { return step.spells_bytes; };
  if (std::count_if(stages.steps.begin(), stages.steps.end(), spells) != 1)
    throw InputError("the pre_tokenizer needs one ByteLevel step: halay takes only byte-level BPE");
  if (!file["decoder"].is_null())
    Section(file["decoder"], "the decoder").choice("type", {"ByteLevel"});
  VocabularyReader vocabulary(model, stages);
  if (!file["added_tokens"].is_null()) {
    for (const json& token : file.list("added_tokens"))
      vocabulary.read_added_token({token, "an added token"});
  }
  return std::make_shared<ByteLevelTokenizer>(vocabulary.take_tokens(), std::move(stages));
}

}  // namespace
}  // namespace tokenizer

Tokenizer Tokenizer::from_json(std::string_view json, const Path& origin) {
  const nlohmann::json file = parse_json(json);
  if (!file.is_object()) {
    const std::string kind = recognize_stray_file(json);
    reject_file(origin, kind.empty() ? fmt::format("is no JSON object in UTF-8 of {}", kJsonLimits)
                                     : "is no tokenizer: it is " + kind);
  }
  try {
    return Tokenizer(tokenizer::read_tokenizer({file, "the tokenizer"}));
  } catch (const InputError& error) {
    reject_file(origin, error.what());
  }
}

Tokenizer Tokenizer::from_file(const Path& path) {
  std::error_code ignored;
  const Path file = std::filesystem::is_directory(path, ignored) ? path / "tokenizer.json" : path;
  return from_json(read_file(file, tokenizer::kLargestFileBytes), file);
}

}  // namespace halay
