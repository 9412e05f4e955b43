#pragma once

#include <functional>
#include <string_view>

namespace halay {

/// Calls `take` with each word of a UTF-8 text, in lower case. Words end at white space and at
/// punctuation, except that an apostrophe belongs to its word, and a period is a word.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& take);

}  // namespace halay
