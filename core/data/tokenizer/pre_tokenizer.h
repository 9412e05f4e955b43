#pragma once

#include <functional>
#include <optional>

#include "core/data/tokenizer/pattern.h"

namespace halay::tokenizer {

/// A byte-level vocabulary spells each byte as a printable character. This returns the bytes of
/// such a spelling, or nothing if it has another character.
std::optional<std::string> bytes_of_spelling(std::string_view spelling);

/// One step that cuts each word into smaller ones.
struct SplitStep {
  /// What becomes of a match.
  enum class Behavior : std::uint8_t {
    kIsolated,
    kRemoved,
    kContiguous,
    kMergedWithPrevious,
    kMergedWithNext
  };

  static SplitStep byte_level(bool adds_space, bool uses_regex);
  static SplitStep digits(bool individual);

  std::optional<Pattern> pattern;
  Behavior behavior = Behavior::kIsolated;
  /// Whether the text between the matches counts as matched.
  bool invert = false;
  /// Whether a word that starts with no space first gets one.
  bool adds_space = false;
  /// Whether later steps see the bytes in their spelling.
  bool spells_bytes = false;
};

using TakeWord = std::function<void(std::string_view)>;

/// Calls `take` with the bytes of each word. Exactly one of the steps spells bytes.
void pre_tokenize(std::string_view text, const std::vector<SplitStep>& steps, const TakeWord& take);

}  // namespace halay::tokenizer
