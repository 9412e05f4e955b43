#include "core/data/tokenizer/added_tokens.h"

#include <unicode/uchar.h>

#include <algorithm>

#include "core/data/tokenizer/stand_ins.h"
#include "core/io/utf8.h"

namespace halay::tokenizer {
namespace {

bool is_in_word(const utf8::Character& character) {
  const auto code = static_cast<UChar32>(stand_in_for(character.code));
  return u_hasBinaryProperty(code, UCHAR_ALPHABETIC) != 0 ||
         u_hasBinaryProperty(code, UCHAR_JOIN_CONTROL) != 0 ||
         (U_GET_GC_MASK(code) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
}

bool is_space(const utf8::Character& character) {
  return u_isUWhiteSpace(static_cast<UChar32>(character.code)) != 0;
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_in_word(utf8::last_of(before))) ||
         (!after.empty() && is_in_word(utf8::first_of(after)));
}

std::string_view without_last_spaces(std::string_view text) {
  while (!text.empty() && is_space(utf8::last_of(text)))
    text.remove_suffix(utf8::last_of(text).bytes);
  return text;
}

std::size_t end_of_spaces(std::string_view text, std::size_t at) {
  while (at < text.size() && is_space(utf8::first_of(text.substr(at))))
    at += utf8::first_of(text.substr(at)).bytes;
  return at;
}

}  // namespace

void AddedTokens::add(const AddedToken& token) {
  std::size_t node = 0;
  for (const unsigned char byte : token.content) {
    const auto [edge, is_new] = edges_.try_emplace(node * 256 + byte, ends_.size());
    if (is_new) ends_.push_back(kNone);
    node = edge->second;
  }
  if (ends_[node] != kNone) return;
  ends_[node] = static_cast<std::int32_t>(tokens_.size());
  tokens_.push_back(token);
  is_first_byte_[static_cast<unsigned char>(token.content[0])] = true;
  longest_bytes_ = std::max(longest_bytes_, token.content.size());
}

const AddedToken* AddedTokens::token_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::size_t node = 0;
  for (const unsigned char byte : text) {
    const auto edge = edges_.find(node * 256 + byte);
    if (edge == edges_.end()) break;
    node = edge->second;
    if (ends_[node] != kNone) longest = &tokens_[ends_[node]];
  }
  return longest;
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text) const {
  std::vector<Part> parts;
  std::size_t taken = 0;
  for (std::size_t at = 0; !tokens_.empty() && at < text.size();) {
    const AddedToken* token =
        is_first_byte_[static_cast<unsigned char>(text[at])] ? token_at(text.substr(at)) : nullptr;
    const std::size_t start = at;
    at += token != nullptr ? token->content.size() : 1;
    if (token == nullptr) continue;
    if (token->single_word && touches_word(text.substr(0, start), text.substr(at))) continue;
    // The token before may have taken this one as its white space.
    if (token->lstrip && at <= taken) continue;
    std::string_view before = text.substr(taken, start - std::min(start, taken));
    if (token->lstrip) before = without_last_spaces(before);
    if (!before.empty()) parts.push_back({before});
    parts.push_back({token->content, token->id});
    taken = token->rstrip ? end_of_spaces(text, std::max(at, taken)) : at;
  }
  if (taken < text.size()) parts.push_back({text.substr(taken)});
  return parts;
}

}  // namespace halay::tokenizer
