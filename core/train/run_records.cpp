#include "core/train/run_records.h"

#include <nlohmann/json.hpp>

#include <ctime>

#include "core/base/environment.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::pair<std::string, double>> scalars_of(const Score& score,
                                                       const std::string& section) {
  std::vector<std::pair<std::string, double>> scalars{{section + "/loss", score.loss()}};
  if (score.traits.has_accuracy) scalars.emplace_back(section + "/accuracy", score.accuracy());
  for (const auto& [metric, value] : score.figures)
    scalars.emplace_back(section + '/' + key_of(metric), value);
  return scalars;
}

}  // namespace

RunRecords::RunRecords(const Path& run, std::int64_t step, std::int64_t log_every,
                       const FolderLock& lock)
    : run_(run),
      log_every_(log_every),
      lock_(lock),
      metrics_(run / run_files::kMetrics, step),
      history_(run / run_files::kHistory, INT64_MAX),
      events_(run / run_files::kTensorBoard, step) {}

void RunRecords::note_launch(std::int64_t step, const Communicator& group,
                             const std::string& device, Metric metric,
                             const std::vector<std::string>& class_names) {
  class_names_ = class_names;
  std::vector<std::string> hosts(group.size());
  for (int rank = 0; rank < group.size(); ++rank) hosts[rank] = group.host_of(rank);
  history_.append(
      json_text(Json{{"event", "launch"},
                     {"step", step},
                     {"time", std::time(nullptr)},
                     {"restart", environment_integer("HALAY_RESTART_COUNT").value_or(0)},
                     {"device", device},
                     {"metric", name_of(metric)},
                     {"hosts", hosts}}));
}

void RunRecords::on_step(const StepReport& report, TrainerRequests& /*requests*/) {
  if (log_every_ > 0 && report.step % log_every_ != 0) return;
  const std::string line = to_json(report);
  // Another job can take the folder only while this one is frozen for much longer than a second.
  // A freeze between this check and the write goes unseen, so nothing else is done there.
  if (since_step_.restart() > Seconds(1)) lock_.require_held();
  metrics_.append(line);
  auto scalars = scalars_of(report.score, "train");
  scalars.emplace_back("train/lr", report.learning_rate);
  scalars.emplace_back("train/samples_per_second", report.samples_per_second());
  for (const auto& [name, value] : optional_figures(report))
    scalars.emplace_back(std::string("train/") + name, value);
  events_.append(report.step, scalars);
}

void RunRecords::append(const EvalReport& report) {
  metrics_.append(to_json(report));
  auto scalars = scalars_of(report.score, report.split);
  if (report.score.traits.has_perplexity)
    scalars.emplace_back(report.split + "/perplexity", perplexity_of(report.score));
  events_.append(report.step, scalars);
  if (report.confusion.empty()) return;
  const Json record{{"step", report.step},
                    {"split", report.split},
                    {"classes", class_names_},
                    {"counts", report.confusion}};
  replace_file(run_ / run_files::kConfusion, json_text(record) + '\n');
}

void RunRecords::sync() {
  lock_.require_held();
  metrics_.sync();
}

void RunRecords::note_times(std::int64_t step, const std::vector<TimeSplit>& splits) {
  Json record{{"event", "times"}, {"step", step}};
  for (const TimeSplit& split : splits) {
    record["data"].push_back(split.data);
    record["compute"].push_back(split.compute);
    record["waiting"].push_back(split.waiting);
  }
  history_.append(json_text(record));
}

}  // namespace halay
