#pragma once

#include <string>
#include <string_view>

// The `tokenizers` library classifies characters by Unicode 16. PCRE2 and ICU may know any version
// from 14 on, so a character on which they could differ is classified by an older stand-in.
namespace halay::tokenizer {

/// Returns `character`, or an older one with the same general category and length in UTF-8.
char32_t stand_in_for(char32_t character);

/// Returns a UTF-8 text with stand-ins. If it needs any, the result lies in `buffer`.
std::string_view with_stand_ins(std::string_view text, std::string& buffer);

}  // namespace halay::tokenizer
