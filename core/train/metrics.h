#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>

#include "core/base/files.h"
#include "halay/train/callback.h"

namespace halay {

/// These are the metrics' names for `--metric`, in the enum's order.
inline constexpr std::array kMetricNames{
    "loss", "accuracy", "balanced-accuracy", "precision", "recall", "f1", "iou", "auc",
    "mae",  "r2"};

constexpr const char* name_of(Metric metric) {
  return kMetricNames.at(static_cast<std::size_t>(metric));
}
std::optional<Metric> metric_named(std::string_view name);

/// Returns the metric's key in the records, such as "balanced_accuracy".
std::string key_of(Metric metric);

/// Returns the metric's name in a sentence or a heading, such as "F1".
const char* title_of(Metric metric);

double perplexity_of(const Score& score);
/// Returns a text such as "perplexity 6.5", which stays short for any loss.
std::string perplexity_text(const Score& score);

/// Each of these returns a line of a run's metrics.
nlohmann::ordered_json record_of(const StepReport& report);
nlohmann::ordered_json record_of(const EvalReport& report);

/// Each of these returns one JSON object, with numbers at full precision.
std::string to_json(const EvalReport& report);
std::string to_json(const Score& score);

/// Returns a text such as "loss 0.3121, accuracy 0.8860 (8860 of 10000)".
std::string to_text(const Score& score);
/// Returns the lines of a table of the score's classes or targets. It has none if there is only
/// one.
std::vector<std::string> table_of_parts(const Score& score);

/// Returns that text after the split's name.
std::string to_text(const EvalReport& report);

/// Returns whether the last line of a run's metrics is a score on the test split.
bool ends_with_test_score(const Path& metrics);

/// The place of a record in a run's metrics. A step's evaluations follow the step.
struct RecordPlace {
  std::int64_t step = 0;
  bool is_evaluation = false;

  /// Returns nothing for a line that is no record.
  static std::optional<RecordPlace> of(const nlohmann::json& record);
  auto operator<=>(const RecordPlace&) const = default;
};

/// A file with one JSON object a line, each with a "step".
class LineFile {
 public:
  /// Continues the file after `last`: later lines, which a resume repeats, are dropped, and so is a
  /// line that a crash has cut off.
  LineFile(const Path& path, RecordPlace last);

  /// Returns the place of the last line that the constructor has kept.
  RecordPlace last_kept() const { return last_kept_; }

  /// The line is in the file when this returns.
  void append(const std::string& line) { file_.write(line + '\n'); }

  void sync() { file_.sync(); }

 private:
  File file_;
  RecordPlace last_kept_;
};

}  // namespace halay
