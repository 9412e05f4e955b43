#include "core/train/run_records.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/base/dates.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

/// Returns the record's figures under their names in TensorBoard.
std::vector<std::pair<std::string, double>> scalars_of(const Json& record) {
  constexpr auto kCounts = std::to_array<std::string_view>(
      {"step", "epoch", "correct", "samples", "targets", "rank", "commit", "time"});
  const std::string section = record.value("split", "train") + '/';
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [name, value] : record.items()) {
    if (value.is_number() && std::ranges::find(kCounts, name) == kCounts.end())
      scalars.emplace_back(section + name, value);
  }
  return scalars;
}

}  // namespace

RunRecords::RunRecords(const Path& run, RecordPlace last, std::int64_t log_every,
                       const FolderLock& lock)
    : run_(run),
      log_every_(log_every),
      lock_(lock),
      metrics_(run / run_files::kMetrics, last),
      history_(run),
      events_(run / run_files::kTensorBoard, last.step) {}

void RunRecords::show_settings(const Json& record, std::int64_t step) {
  events_.append_text(step, "settings", json_text(record, 2));
}

void RunRecords::rewind(std::int64_t step) {
  metrics_ = LineFile(run_ / run_files::kMetrics, {step, true});
  events_ = EventFile(run_ / run_files::kTensorBoard, step);
}

void RunRecords::fill_gap(const std::string& lines, RecordPlace last) {
  for (const std::string& line : split_list(lines, '\n')) {
    const std::optional<RecordPlace> place = RecordPlace::of(parse_json(line));
    if (place && *place > metrics_.last_kept() && *place <= last &&
        (place->is_evaluation || !skips(place->step)))
      write(Json::parse(line));
  }
}

void RunRecords::write(Json record) {
  record.emplace("time", unix_time());
  const std::string line = json_text(record);
  // Another job can take the folder only while this one is frozen for much longer than a second.
  // A freeze between this check and the write goes unseen, so nothing else is done there.
  if (since_write_.restart() > Seconds(1)) lock_.require_held();
  metrics_.append(line);
  events_.append(record["step"], scalars_of(record));
}

void RunRecords::on_step(const StepReport& report, TrainerRequests& /*requests*/) {
  if (!skips(report.step)) write(record_of(report));
}

void RunRecords::append(const EvalReport& report) {
  write(record_of(report));
  if (report.confusion.empty() || report.step < first_confusion_) return;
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
  Json record;
  for (const TimeSplit& split : splits) {
    record["data"].push_back(split.data);
    record["compute"].push_back(split.compute);
    record["waiting"].push_back(split.waiting);
  }
  history_.append("times", step, record);
}

}  // namespace halay
