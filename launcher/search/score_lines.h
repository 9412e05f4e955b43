#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace halay::search {

inline constexpr std::string_view kScoreMark = "halay-score";

struct StepScore {
  std::int64_t step = 0;
  double value = 0;
};

/// Finds the lines "halay-score STEP VALUE" in a command's output. One may also follow a progress
/// bar that has not ended its line.
class ScoreLines {
 public:
  explicit ScoreLines(std::function<void(StepScore)> take) : take_(std::move(take)) {}

  /// Takes the next piece of output. Throws InputError for a score line that cannot be read.
  void add(std::string_view text);

 private:
  void end_line();

  std::function<void(StepScore)> take_;
  std::string line_;
  /// Whether the line began with a carriage return, as a progress bar's does.
  bool is_bar_ = false;
};

}  // namespace halay::search
