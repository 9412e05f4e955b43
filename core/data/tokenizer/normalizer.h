#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halay::tokenizer {

enum class NormalForm : std::uint8_t { kNfc, kNfd, kNfkc, kNfkd };

/// Applies each form in turn to a valid UTF-8 text. As in the `tokenizers` library, characters that
/// came after Unicode 9 stay as they are.
std::string normalized_text(std::string_view text, const std::vector<NormalForm>& forms);

}  // namespace halay::tokenizer
