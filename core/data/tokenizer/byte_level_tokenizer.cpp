#include "core/data/tokenizer/byte_level_tokenizer.h"

#include <unicode/uchar.h>

#include <variant>

#include "core/io/utf8.h"

namespace halay::tokenizer {
namespace {

enum class Kind : std::uint8_t { kLetter, kNumber, kSpace, kOther };

Kind kind_of(char32_t character) {
  const auto code = static_cast<UChar32>(character);
  if (u_isUWhiteSpace(code) != 0) return Kind::kSpace;
  if ((U_GET_GC_MASK(code) & (U_GC_L_MASK | U_GC_M_MASK)) != 0) return Kind::kLetter;
  return (U_GET_GC_MASK(code) & U_GC_N_MASK) != 0 ? Kind::kNumber : Kind::kOther;
}

bool is_mark(char32_t character) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & U_GC_M_MASK) != 0;
}

bool is_one_run(std::string_view text) {
  const Kind kind = kind_of(utf8::last_of(text).code);
  while (!text.empty() && kind_of(utf8::last_of(text).code) == kind)
    text.remove_suffix(utf8::last_of(text).bytes);
  return text.empty();
}

/// Returns whether a run of one kind of character ends between the two. Within a run, such as one
/// of digits in threes, the words depend on a start that may be far away.
bool ends_run(char32_t left, char32_t right) {
  return kind_of(left) != kind_of(right) && !is_mark(right) &&
         (kind_of(left) != Kind::kSpace || left == '\n');
}

}  // namespace

void ByteLevelTokenizer::for_each_part(std::string_view text, const TakeWord& take_word,
                                       const std::function<void(std::int32_t)>& take_id) const {
  for (const AddedTokens::Part& raw : stages_.raw_tokens.split(text)) {
    if (raw.id != AddedTokens::kNone) {
      take_id(raw.id);
      continue;
    }
    const bool normalizes = !stages_.forms.empty();
    const std::string normal = normalizes ? normalized_text(raw.text, stages_.forms) : "";
    for (const AddedTokens::Part& part :
         stages_.normalized_tokens.split(normalizes ? std::string_view(normal) : raw.text)) {
      part.id != AddedTokens::kNone ? take_id(part.id)
                                    : pre_tokenize(part.text, stages_.steps, take_word);
    }
  }
}

std::vector<std::int32_t> ByteLevelTokenizer::encode(std::string_view text) const {
  std::unique_ptr<WordEncoder> encoder = encoders_.take(stages_.bpe);
  std::vector<std::int32_t> ids;
  for_each_part(
      text, [&](std::string_view word) { encoder->encode(word, ids); },
      [&](std::int32_t id) { ids.push_back(id); });
  encoders_.give_back(std::move(encoder));
  return ids;
}

/// The stages are tried on the text around the place, with and without the cut. That holds for any
/// pattern that looks no further than the end of a run.
bool ByteLevelTokenizer::can_cut(std::string_view text, std::size_t at) const {
  // Normalisation shortens a text to no less than a quarter.
  const std::size_t reach =
      256 + stages_.raw_tokens.longest_bytes() + 4 * stages_.normalized_tokens.longest_bytes();
  if (at < reach || at + reach >= text.size() ||
      !ends_run(utf8::last_of(text.substr(0, at)).code, utf8::first_of(text.substr(at)).code))
    return false;
  std::size_t begin = at - reach;
  std::size_t end = at + reach;
  while (begin < at && utf8::is_continuation(text[begin])) ++begin;
  while (end > at && utf8::is_continuation(text[end])) --end;
  const std::string_view around = text.substr(begin, end - begin);
  if (utf8::valid_bytes(around) < around.size()) return false;
  // Added tokens within a run depend on its start, and a letter's normal form on all its marks.
  if (is_one_run(around.substr(0, at - begin)) || is_mark(utf8::last_of(around).code)) return false;

  using Parts = std::vector<std::variant<std::string, std::int32_t>>;
  const auto add_parts = [&](std::string_view some, Parts& parts) {
    for_each_part(
        some, [&](std::string_view word) { parts.emplace_back(std::string(word)); },
        [&](std::int32_t id) { parts.emplace_back(id); });
  };
  Parts whole;
  Parts cut;
  add_parts(around, whole);
  add_parts(around.substr(0, at - begin), cut);
  add_parts(around.substr(at - begin), cut);
  return whole == cut;
}

}  // namespace halay::tokenizer
