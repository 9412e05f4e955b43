#pragma once

#include "core/base/files.h"
#include "halay/graph/score.h"

namespace halay {

constexpr const char* name_of(Metric metric) {
  return metric == Metric::kLoss ? "loss" : "accuracy";
}

struct StepReport {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  Score score;
  double learning_rate = 0;
  double seconds = 0;

  double samples_per_second() const { return static_cast<double>(score.samples) / seconds; }
};

struct EvalReport {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  Score score;
  /// "validation" or "test".
  std::string split = "test";
  /// Whether it is of best.safetensors, and not of the weights at `step`.
  bool is_of_best = false;
};

/// Each is one JSON object, with numbers at full precision.
std::string to_json(const StepReport& report);
std::string to_json(const EvalReport& report);
std::string to_json(const Score& score);

/// "loss 0.3121, accuracy 0.8860 (8860 of 10000)".
std::string to_text(const Score& score);
/// The same after the split's name.
std::string to_text(const EvalReport& report);

/// Whether the last line of a run's metrics is a score on the test split.
bool ends_with_test_score(const Path& metrics);

/// A file with one JSON object a line, each with a "step".
class LineFile {
 public:
  /// Continues the file after `step`: lines of later steps, which a resume repeats, are dropped,
  /// and so is a line that a crash has cut off.
  LineFile(const Path& path, std::int64_t step);

  /// The line is in the file when this returns.
  void append(const std::string& line) { file_.write(line + '\n'); }

  void sync() { file_.sync(); }

 private:
  File file_;
};

}  // namespace halay
