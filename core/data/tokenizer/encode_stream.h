#pragma once

#include <functional>

#include "core/io/text_stream.h"
#include "halay/data/tokenizer.h"

namespace halay {

/// Throws a TextError for the first of `ids` that a model of `vocabulary` tokens lacks. The ids are
/// those of a text, in which the error's offset is approximate if normalisation changed it.
void require_in_vocabulary(std::span<const std::int32_t> ids, const Tokenizer& tokenizer,
                           std::int64_t vocabulary);

/// Encodes a text in parts on `threads` threads, and calls `take` with each part's ids in order, on
/// the calling thread. Together they equal the ids of the whole text. Memory does not grow with the
/// text. An id that is not below `vocabulary` is refused with its line.
void encode_stream(TextStream& text, const Tokenizer& tokenizer, std::int64_t vocabulary,
                   int threads, const std::function<void(std::span<const std::int32_t>)>& take);

}  // namespace halay
