#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace halay::tokenizer {

struct AddedToken {
  std::string content;
  std::int32_t id = 0;
  /// Whether the token counts only where no letter, digit or underscore touches it.
  bool single_word = false;
  /// Whether the token takes the white space before it, and after it.
  bool lstrip = false;
  bool rstrip = false;
};

/// Finds the tokens that are matched in the text itself, before it is cut into words.
class AddedTokens {
 public:
  static constexpr std::int32_t kNone = -1;

  /// An added token, or the text between two, whose id is kNone.
  struct Part {
    std::string_view text;
    std::int32_t id = kNone;
  };

  /// The token's content is not empty.
  void add(const AddedToken& token);

  /// Of overlapping tokens the leftmost wins, and then the longest.
  std::vector<Part> split(std::string_view text) const;

  std::size_t longest_bytes() const { return longest_bytes_; }

 private:
  /// Returns the longest token that `text` starts with, or null.
  const AddedToken* token_at(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  /// The contents form a trie. An edge's key is its node times 256, plus its byte.
  std::unordered_map<std::size_t, std::size_t> edges_;
  /// This has the index of the token that ends at each node, or kNone.
  std::vector<std::int32_t> ends_{kNone};
  std::array<bool, 256> is_first_byte_{};
  std::size_t longest_bytes_ = 0;
};

}  // namespace halay::tokenizer
