#include "core/train/run_records.h"

#include <nlohmann/json.hpp>

#include <ctime>

#include "core/base/environment.h"
#include "core/io/atomic_file.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::pair<std::string, double>> scalars_of(const Score& score,
                                                       const std::string& section) {
  std::vector<std::pair<std::string, double>> scalars{{section + "/loss", score.loss()}};
  if (score.objective != Objective::kNumber)
    scalars.emplace_back(section + "/accuracy", score.accuracy());
  return scalars;
}

}  // namespace

RunRecords::RunRecords(const Path& run, std::int64_t step, const FolderLock& lock)
    : run_(run),
      lock_(&lock),
      metrics_(run / "metrics.jsonl", step),
      history_(run / "history.jsonl", INT64_MAX),
      events_(run / "tensorboard", step) {}

void RunRecords::note_launch(std::int64_t step, const std::vector<std::string>& hosts,
                             const std::string& device, Metric metric,
                             const std::vector<std::string>& class_names) {
  class_names_ = class_names;
  history_.append(text_of({{"event", "launch"},
                           {"step", step},
                           {"time", std::time(nullptr)},
                           {"restart", environment_integer("HALAY_RESTART_COUNT").value_or(0)},
                           {"device", device},
                           {"metric", name_of(metric)},
                           {"hosts", hosts}}));
}

void RunRecords::append(const StepReport& report) {
  // Another job takes the folder only after this one has stood still for longer than this.
  if (since_step_.restart() > Seconds(1)) lock_->require_held();
  metrics_.append(to_json(report));
  auto scalars = scalars_of(report.score, "train");
  scalars.emplace_back("train/lr", report.learning_rate);
  scalars.emplace_back("train/samples_per_second", report.samples_per_second());
  events_.append(report.step, scalars);
}

void RunRecords::append(const EvalReport& report, const std::vector<std::int64_t>& confusion) {
  metrics_.append(to_json(report));
  events_.append(report.step, scalars_of(report.score, report.split));
  if (confusion.empty()) return;
  const Json record{{"step", report.step},
                    {"split", report.split},
                    {"classes", class_names_},
                    {"counts", confusion}};
  replace_file(run_ / "confusion.json", text_of(record) + '\n');
}

void RunRecords::sync() {
  lock_->require_held();
  metrics_.sync();
}

void RunRecords::note_times(std::int64_t step, const std::vector<TimeSplit>& splits) {
  Json record{{"event", "times"}, {"step", step}};
  for (const TimeSplit& split : splits) {
    record["data"].push_back(split.data);
    record["compute"].push_back(split.compute);
    record["waiting"].push_back(split.waiting);
  }
  history_.append(text_of(record));
}

}  // namespace halay
