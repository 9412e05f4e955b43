#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>

namespace halay::search {

/// One piece of work: a trial on one fold, up to the share 1 / `divisor` of its steps.
struct FoldTask {
  std::int64_t trial = 0;
  std::int64_t fold = 0;
  std::int64_t divisor = 1;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FoldTask, trial, fold, divisor)

struct TaskResult {
  /// Why it failed, if it did.
  std::string error;
  /// On the fold's validation part.
  double loss = 0;
  double accuracy = 0;
  /// That it has trained on since the trial's start.
  std::int64_t samples = 0;
  double seconds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskResult, error, loss, accuracy, samples, seconds)

/// Users' text in a message need not be UTF-8.
template <class Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halay::search
