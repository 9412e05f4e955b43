#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/base/files.h"

namespace halay {

/// Writes scalars and texts to a TensorBoard event file. Each launch of a run writes a new file.
class EventFile {
 public:
  /// Tells TensorBoard to forget what earlier launches wrote after `step`.
  EventFile(const Path& folder, std::int64_t step);

  void append(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars);
  void append_text(std::int64_t step, std::string tag, std::string_view text);

 private:
  File file_;
};

}  // namespace halay
