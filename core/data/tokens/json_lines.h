#pragma once

#include <functional>
#include <span>

#include "core/io/text_stream.h"

namespace halay::tokens {

struct Line {
  /// Lines count from 1.
  std::int64_t number = 0;
  std::string_view text;
};

/// Calls `take` with the lines that are not blank, many at a time.
void for_each_line(TextStream& stream, const std::function<void(std::span<const Line>)>& take);

/// A line's "text" is a completion without a prompt.
struct TextSample {
  std::string prompt;
  std::string completion;
};

/// Throws an InputError that names `path` and the line.
TextSample parse_sample(const Line& line, const Path& path, bool needs_completion);

}  // namespace halay::tokens
