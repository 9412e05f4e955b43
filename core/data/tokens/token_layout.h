#pragma once

#include <optional>
#include <vector>

#include "halay/base/path.h"

namespace halay::tokens {

enum class Form : std::uint8_t { kText, kJsonLines, kIds };

/// The files of one split, in order.
struct SplitFiles {
  /// The file or folder that the user named.
  Path origin;
  Form form = Form::kText;
  std::vector<Path> paths;
};

struct Layout {
  /// Data that has no splits is `train`.
  std::optional<SplitFiles> train;
  std::optional<SplitFiles> validation;
  std::optional<SplitFiles> test;
};

/// Tells what a regular file holds from its name and its start. Throws InputError for a table.
Form form_of(const Path& file);

/// Finds the splits of a file or a folder. At least one is there.
Layout find_layout(const Path& path);

}  // namespace halay::tokens
