#include <algorithm>

#include "core/base/text.h"
#include "core/data/tokens/corpus.h"
#include "core/data/tokens/json_lines.h"
#include "core/io/utf8.h"

namespace halay::tokens {
namespace {

class CharacterSet {
 public:
  void add(std::string_view text) {
    while (!text.empty()) {
      const utf8::Character character = utf8::first_of(text);
      if (!is_used_[character.code]) used_.push_back(character.code);
      is_used_[character.code] = true;
      text.remove_prefix(character.bytes);
    }
  }

  void add_file(const Path& path, Form form, const std::string& encoding) {
    TextStream stream(path, encoding);
    if (form == Form::kText) {
      for (std::string text; stream.append_to(text); text.clear()) add(text);
      return;
    }
    for_each_line(stream, [&](std::span<const Line> lines) {
      for (const Line& line : lines) {
        const TextSample sample = parse_sample(line, path, true);
        add(sample.prompt);
        add(sample.completion);
      }
    });
  }

  std::string sorted() {
    std::sort(used_.begin(), used_.end());
    std::string characters;
    for (const char32_t code : used_) characters += utf8::text_of(code);
    return characters;
  }

 private:
  std::vector<bool> is_used_ = std::vector<bool>(0x110000);
  std::vector<char32_t> used_;
};

[[noreturn]] void reject_text(const SplitFiles& split, std::int64_t vocabulary) {
  reject_file(split.origin,
              fmt::format("is text, but the model has no tokenizer for its {}; give token files, "
                          "or a tokenizer.json as --tokenizer",
                          counted(vocabulary, "token")));
}

/// The characters of every split count, since a model could not even score one that it lacks.
void take_characters(const std::vector<SplitFiles>& splits, const DataOptions& options,
                     Vocabulary& vocabulary) {
  CharacterSet characters;
  bool has_lines = false;
  for (const SplitFiles& split : splits) {
    if (split.form == Form::kIds)
      reject_file(split.origin, "holds token ids, but the other splits are read by characters");
    for (const Path& path : split.paths) characters.add_file(path, split.form, options.encoding);
    has_lines = has_lines || split.form == Form::kJsonLines;
  }
  vocabulary.format.characters = characters.sorted();
  if (vocabulary.format.characters.empty()) reject_file(splits[0].origin, "holds no text");
  vocabulary.tokenizer = Tokenizer::from_characters(vocabulary.format.characters);
  const std::int64_t count = vocabulary.tokenizer->size();
  vocabulary.format.end_ids.assign(has_lines ? 1 : 0, static_cast<std::int32_t>(count));
  const std::int64_t size = count + (has_lines ? 1 : 0);
  if (vocabulary.size > 0 && vocabulary.size != size) reject_text(splits[0], vocabulary.size);
  vocabulary.size = size;
}

/// A config may name no end id, or keep GPT-2's beside a smaller vocabulary.
void settle_end_ids(Vocabulary& vocabulary) {
  std::vector<std::int32_t>& ids = vocabulary.format.end_ids;
  std::erase_if(ids, [&](std::int32_t id) { return id < 0 || id >= vocabulary.size; });
  if (!ids.empty() || !vocabulary.tokenizer) return;
  const std::optional<std::int32_t> usual = vocabulary.tokenizer->id_of("<|endoftext|>");
  if (usual && *usual < vocabulary.size) ids.push_back(*usual);
}

/// The ids of a text take about as much memory as its file, so a hopeless one is refused at once.
void require_memory_for(const SplitFiles& split) {
  std::int64_t bytes = 0;
  for (const Path& path : split.paths) {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(path, error);
    if (error) reject_file(path, "cannot open: " + error.message());
    bytes += static_cast<std::int64_t>(size);
  }
  if (split.form != Form::kIds) require_memory_for_ids(split.origin, bytes);
}

}  // namespace

Vocabulary choose_vocabulary(const std::vector<SplitFiles>& splits, const DataOptions& options) {
  for (const SplitFiles& split : splits) require_memory_for(split);
  Vocabulary vocabulary{.format = options.tokens, .size = options.classes};
  // An id means something only in the vocabulary that the weights were trained with.
  const std::optional<Schema>& earlier = options.known ? options.known : options.initial;
  const bool is_inherited = earlier && earlier->tokens;
  if (is_inherited) {
    if (options.tokens.tokenizer.empty() || !earlier->tokens->tokenizer.empty())
      vocabulary.format = *earlier->tokens;
    vocabulary.size = earlier->classes;
    if (!options.known) vocabulary.format.context = options.tokens.context;
  }
  const auto text = std::find_if(splits.begin(), splits.end(),
                                 [](const SplitFiles& split) { return split.form != Form::kIds; });
  // Token files need no tokenizer, so with them a model may have any kind.
  if (text != splits.end() || vocabulary.size == 0)
    vocabulary.tokenizer = Tokenizer::from_format(vocabulary.format);
  if (text != splits.end() && !vocabulary.tokenizer) {
    if (is_inherited) reject_text(*text, vocabulary.size);
    take_characters(splits, options, vocabulary);
  }
  if (vocabulary.size == 0 && vocabulary.tokenizer) vocabulary.size = vocabulary.tokenizer->size();
  settle_end_ids(vocabulary);
  return vocabulary;
}

}  // namespace halay::tokens
