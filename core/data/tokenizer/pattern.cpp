#include "core/data/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/base/text.h"
#include "core/data/tokenizer/stand_ins.h"
#include "core/io/utf8.h"
#include "halay/data/tokenizer.h"

namespace halay::tokenizer {
namespace {

using namespace std::string_view_literals;

/// A usual pattern takes a few steps for each character of a match.
constexpr std::uint32_t kMostMatchSteps = 200'000'000;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  const int length = pcre2_get_error_message(error, text.data(), text.size());
  return {text.begin(), text.begin() + std::max(length, 0)};
}

[[noreturn]] void reject_construct(std::string_view construct) {
  throw InputError(fmt::format("its Regex uses {}, which halay does not implement", construct));
}

/// Returns the text up to and including the first closing brace.
std::string_view through_brace(std::string_view text) { return text.substr(0, text.find('}') + 1); }

/// Returns the length of the escape that `rest` starts with.
std::size_t check_escape(std::string_view rest) {
  if (rest.size() < 2) return 1;
  const auto letter = static_cast<unsigned char>(rest[1]);
  if (std::isalnum(letter) == 0 || "sSdDrntf"sv.find(rest[1]) != std::string_view::npos) return 2;
  const std::string_view whole = through_brace(rest);
  if (rest.starts_with("\\x{") && !whole.empty()) return whole.size();
  if (!rest.starts_with("\\p{") && !rest.starts_with("\\P{")) reject_construct(rest.substr(0, 2));
  // Stand-ins keep a character's general category, but not its script.
  const bool is_category = (whole.size() == 5 || whole.size() == 6) &&
                           "LMNPSZC"sv.find(whole[3]) != std::string_view::npos;
  if (!is_category) reject_construct(whole.empty() ? rest : whole);
  return whole.size();
}

void check_group(std::string_view rest) {
  if (!rest.starts_with("(?") && !rest.starts_with("(*")) return;
  for (const std::string_view known : {"(?:", "(?i:", "(?=", "(?!", "(?>", "(?<=", "(?<!"}) {
    if (rest.starts_with(known)) return;
  }
  reject_construct(rest.substr(0, 3));
}

/// Oniguruma reads a count that is followed by + as repeated, and PCRE2 as possessive.
void check_count(std::string_view rest) {
  const std::string_view count = through_brace(rest);
  const std::string_view next = rest.substr(count.size(), 1);
  if (count.starts_with("{,") || (!count.empty() && (next == "+" || next == "?")))
    reject_construct(rest.substr(0, count.size() + 1));
}

void check_portable(std::string_view rest) {
  for (bool is_in_class = false; !rest.empty();) {
    std::size_t length = 1;
    if (rest[0] == '\\') {
      length = check_escape(rest);
    } else if (is_in_class) {
      if (rest[0] == '[' || rest.starts_with("&&")) reject_construct("[ or && within a class");
      is_in_class = rest[0] != ']';
    } else {
      if (rest[0] == '^') reject_construct("^");
      if (rest[0] == '{') check_count(rest);
      check_group(rest);
      is_in_class = rest[0] == '[';
    }
    rest.remove_prefix(length);
  }
}

}  // namespace

struct Pattern::Compiled {
  Owned<pcre2_code> code;
  Owned<pcre2_match_context> limits;
};

Pattern Pattern::regex(const std::string& expression) {
  check_portable(expression);
  return {expression, false};
}

Pattern Pattern::literal(const std::string& text) { return {text, true}; }

Pattern::Pattern(const std::string& expression, bool is_literal) : is_literal_(is_literal) {
  const std::uint32_t options =
      PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  PCRE2_SIZE place = 0;
  Compiled compiled{
      {pcre2_compile(units(expression), expression.size(), options, &error, &place, nullptr),
       pcre2_code_free},
      {pcre2_match_context_create(nullptr), pcre2_match_context_free}};
  if (!compiled.code)
    throw InputError(fmt::format("its Regex fails at byte {}: {}", place, message_of(error)));
  if (!compiled.limits) throw std::bad_alloc();
  pcre2_set_match_limit(compiled.limits.get(), kMostMatchSteps);
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(compiled.code.get(), PCRE2_JIT_COMPLETE);
  compiled_ = std::make_shared<const Compiled>(std::move(compiled));
}

std::vector<Range> Pattern::find_all(std::string_view text) const {
  std::string buffer;
  if (!is_literal_) text = with_stand_ins(text, buffer);
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<Range> matches;
  for (std::size_t at = 0; at < text.size();) {
    const auto search = [&](std::uint32_t options) {
      return pcre2_match(compiled_->code.get(), units(text), text.size(), at,
                         options | PCRE2_NO_UTF_CHECK, match.get(), compiled_->limits.get());
    };
    int status = search(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0)
      throw TextError("the tokenizer's Regex cannot split this text: " + message_of(status), 0);
    const Range found{static_cast<std::int64_t>(bounds[0]), static_cast<std::int64_t>(bounds[1])};
    // Oniguruma skips an empty match that follows another match directly.
    if (!found.empty() || matches.empty() || matches.back().end != found.end)
      matches.push_back(found);
    at = bounds[1];
    if (found.empty() && at < text.size()) at += utf8::first_of(text.substr(at)).bytes;
  }
  return matches;
}

}  // namespace halay::tokenizer
