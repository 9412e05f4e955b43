#include "launcher/search/task.h"

namespace halay::search {

using nlohmann::json;

void to_json(json& record, const TaskResult& result) {
  record = {{"error", result.error},     {"loss", result.loss},       {"accuracy", result.accuracy},
            {"samples", result.samples}, {"seconds", result.seconds}, {"figures", result.figures}};
  if (result.scores > 0) record.update({{"step", result.step}, {"scores", result.scores}});
  if (result.goes_on) record["goes_on"] = *result.goes_on;
}

void from_json(const json& record, TaskResult& result) {
  result = {.error = record.at("error"),
            .loss = record.at("loss"),
            .accuracy = record.at("accuracy"),
            .samples = record.at("samples"),
            .seconds = record.at("seconds"),
            .step = record.value("step", std::int64_t{0}),
            .scores = record.value("scores", std::int64_t{0})};
  if (record.contains("goes_on")) result.goes_on = record["goes_on"].get<bool>();
  // A figure that is not defined is stored as null.
  const json figures = record.value("figures", json::object());
  for (const auto& [name, value] : figures.items()) {
    if (!value.is_null()) result.figures[name] = value;
  }
}

void to_json(json& record, const Task& task) {
  record = {task.trial, task.run, task.divisor, json::array()};
  for (const Rung& rung : task.rungs)
    record[3].push_back(
        {rung.divisor, rung.scores, rung.threshold ? json(*rung.threshold) : json()});
}

void from_json(const json& record, Task& task) {
  task = {record[0], record[1], record[2]};
  for (const json& rung : record[3]) {
    task.rungs.push_back({rung[0], rung[1]});
    if (!rung[2].is_null()) task.rungs.back().threshold = rung[2].get<double>();
  }
}

}  // namespace halay::search
