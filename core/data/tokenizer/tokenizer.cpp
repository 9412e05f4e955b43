#include <algorithm>
#include <unordered_map>

#include "core/base/text.h"
#include "core/data/tokenizer/tokenizer_impl.h"
#include "core/io/utf8.h"

namespace halay {
namespace {

void require_utf8(std::string_view text) {
  if (const std::size_t valid = utf8::valid_bytes(text); valid < text.size())
    throw TextError("the text is not valid UTF-8", valid);
}

class CharacterTokenizer final : public Tokenizer::Impl {
 public:
  explicit CharacterTokenizer(std::vector<std::string> characters) : Impl(std::move(characters)) {
    for (const std::string& character : tokens())
      ids_.emplace(utf8::first_of(character).code,
                   static_cast<std::int32_t>(&character - tokens().data()));
  }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    std::vector<std::int32_t> ids;
    for (std::size_t at = 0; at < text.size();) {
      const utf8::Character character = utf8::first_of(text.substr(at));
      const auto found = ids_.find(character.code);
      if (found == ids_.end()) {
        throw TextError(
            fmt::format("the model does not know the character {}", utf8::name_of(character.code)),
            at);
      }
      ids.push_back(found->second);
      at += character.bytes;
    }
    return ids;
  }

  bool can_cut(std::string_view /*text*/, std::size_t /*at*/) const override { return true; }

 private:
  std::unordered_map<char32_t, std::int32_t> ids_;
};

}  // namespace

Tokenizer Tokenizer::from_characters(std::string_view characters) {
  require_utf8(characters);
  std::vector<std::string> tokens;
  for (; !characters.empty(); characters.remove_prefix(tokens.back().size()))
    tokens.emplace_back(characters.substr(0, utf8::first_of(characters).bytes));
  return Tokenizer(std::make_shared<CharacterTokenizer>(std::move(tokens)));
}

std::optional<Tokenizer> Tokenizer::from_format(const TokenFormat& format) {
  if (!format.tokenizer.empty()) return from_json(format.tokenizer, "the model's tokenizer.json");
  if (!format.characters.empty()) return from_characters(format.characters);
  return std::nullopt;
}

std::int64_t Tokenizer::size() const { return std::ssize(impl_->tokens()); }

std::optional<std::int32_t> Tokenizer::id_of(std::string_view bytes) const {
  // Added tokens come last, and win over ordinary ones of the same text.
  const std::vector<std::string>& tokens = impl_->tokens();
  const auto found = std::find(tokens.rbegin(), tokens.rend(), bytes);
  if (bytes.empty() || found == tokens.rend()) return std::nullopt;
  return static_cast<std::int32_t>(tokens.rend() - found - 1);
}

std::string_view Tokenizer::bytes_of(std::int32_t id) const {
  return id >= 0 && id < size() ? impl_->tokens()[id] : std::string_view();
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  require_utf8(text);
  return impl_->encode(text);
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids) const {
  std::string bytes;
  for (const std::int32_t id : ids) bytes += bytes_of(id);
  return utf8::repaired(bytes);
}

std::size_t Tokenizer::find_cut(std::string_view text) const {
  // The steps grow, so that a text without a place is not tried at every character.
  for (std::size_t back = 1; back < text.size() / 2; back += 1 + back / 4096) {
    const std::size_t at = text.size() - back;
    if (!utf8::is_continuation(text[at]) && impl_->can_cut(text, at)) return at;
  }
  return 0;
}

}  // namespace halay
