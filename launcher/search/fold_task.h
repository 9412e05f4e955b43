#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>

#include "core/train/metrics.h"

namespace halay::search {

/// One piece of work, which trains a trial on one fold for 1 / `divisor` of its steps.
struct FoldTask {
  std::int64_t trial = 0;
  std::int64_t fold = 0;
  std::int64_t divisor = 1;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FoldTask, trial, fold, divisor)

struct TaskResult {
  /// If the task has failed, this says why.
  std::string error;
  /// These are the scores on the fold's validation part.
  double loss = 0;
  double accuracy = 0;
  /// The samples trained on since the trial's start.
  std::int64_t samples = 0;
  double seconds = 0;
  /// The other metrics, by their names. Results of release 0.1 have none.
  std::map<std::string, double> figures;

  /// Returns NaN if the result lacks this metric.
  double by(Metric metric) const {
    if (metric <= Metric::kAccuracy) return metric == Metric::kLoss ? loss : accuracy;
    return figures.contains(name_of(metric)) ? figures.at(name_of(metric)) : NAN;
  }
};

inline void to_json(nlohmann::json& record, const TaskResult& result) {
  record = {{"error", result.error},     {"loss", result.loss},       {"accuracy", result.accuracy},
            {"samples", result.samples}, {"seconds", result.seconds}, {"figures", result.figures}};
}

inline void from_json(const nlohmann::json& record, TaskResult& result) {
  result = {record.at("error"),    record.at("loss"),
            record.at("accuracy"), record.at("samples"),
            record.at("seconds"),  record.value("figures", std::map<std::string, double>())};
}

}  // namespace halay::search
