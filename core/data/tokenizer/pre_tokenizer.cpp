#include "core/data/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/io/utf8.h"

namespace halay::tokenizer {
namespace {

using Behavior = SplitStep::Behavior;

/// A printable byte of Latin-1 is spelled as itself, and the others take the characters from U+0100
/// on.
constexpr std::array<char32_t, 256> kSpellings = [] {
  std::array<char32_t, 256> spellings{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 0x100; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    spellings[byte] = is_printable ? byte : spare++;
  }
  return spellings;
}();

/// This has the byte of each character, or -1.
constexpr std::array<int, 0x200> kBytes = [] {
  std::array<int, 0x200> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 0x100; ++byte) bytes[kSpellings[byte]] = byte;
  return bytes;
}();

std::string spelling_of(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) spelling += utf8::text_of(kSpellings[byte]);
  return spelling;
}

/// Returns whether a stretch of text belongs to the same word as the one before.
bool joins(Behavior behavior, bool previous_matched, bool matched) {
  if (behavior == Behavior::kContiguous) return matched == previous_matched;
  if (behavior == Behavior::kMergedWithPrevious) return matched && !previous_matched;
  return behavior == Behavior::kMergedWithNext && previous_matched && !matched;
}

void split(std::string_view text, const SplitStep& step, const TakeWord& take) {
  if (!step.pattern) return take(text);
  Range word;
  bool word_matched = false;
  const auto finish_word = [&] {
    if (!word.empty() && (!word_matched || step.behavior != Behavior::kRemoved))
      take(text.substr(word.begin, word.size()));
  };
  const auto extend_to = [&](std::int64_t end, bool matched) {
    if (!joins(step.behavior, word_matched, matched)) {
      finish_word();
      word.begin = word.end;
    }
    word.end = end;
    word_matched = matched;
  };
  for (const Range& match : step.pattern->find_all(text)) {
    if (match.begin > word.end) extend_to(match.begin, step.invert);
    extend_to(match.end, !step.invert);
  }
  if (word.end < std::ssize(text)) extend_to(std::ssize(text), step.invert);
  finish_word();
}

void run_steps(std::string_view text, std::span<const SplitStep> steps, const TakeWord& take) {
  const SplitStep& step = steps[0];
  const std::span<const SplitStep> later = steps.subspan(1);
  std::string spaced;
  if (step.adds_space && !text.starts_with(' ')) {
    spaced = ' ' + std::string(text);
    text = spaced;
  }
  if (later.empty()) return split(text, step, take);
  split(text, step, [&](std::string_view word) {
    if (!step.spells_bytes) return run_steps(word, later, take);
    run_steps(spelling_of(word), later,
              [&](std::string_view spelling) { take(bytes_of_spelling(spelling).value()); });
  });
}

}  // namespace

std::optional<std::string> bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const utf8::Character character = utf8::first_of(spelling);
    if (character.code >= kBytes.size() || kBytes[character.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[character.code]);
    spelling.remove_prefix(character.bytes);
  }
  return bytes;
}

SplitStep SplitStep::byte_level(bool adds_space, bool uses_regex) {
  SplitStep step{.adds_space = adds_space, .spells_bytes = true};
  if (uses_regex) {
    step.pattern = Pattern::regex(
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  }
  return step;
}

SplitStep SplitStep::digits(bool individual) {
  return {.pattern = Pattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)")};
}

void pre_tokenize(std::string_view text, const std::vector<SplitStep>& steps,
                  const TakeWord& take) {
  if (!text.empty()) run_steps(text, steps, take);
}

}  // namespace halay::tokenizer
