#include "core/train/recent_records.h"

#include "core/base/dates.h"
#include "core/io/json.h"
#include "core/train/metrics.h"

namespace halay {
namespace {

/// Linux writes a file's changes back after about 30 seconds.
constexpr Seconds kLongestKept{60};
constexpr std::size_t kMostKept = 1 << 16;

}  // namespace

void RecentRecords::on_evaluation(const EvalReport& report, TrainerRequests& /*requests*/) {
  keep(to_json(report));
}

void RecentRecords::keep(Record record) {
  const double now = unix_time();
  records_.emplace_back(now, std::move(record));
  // However long a step takes, the few that rank 0 may not have reached are kept.
  constexpr std::size_t kFewestKept = 1 << 10;
  while (records_.size() > kMostKept ||
         (records_.size() > kFewestKept && Seconds(now - records_.front().first) > kLongestKept))
    records_.pop_front();
}

std::string RecentRecords::lines() const {
  std::string text;
  for (const auto& [time, record] : records_) {
    const auto* step = std::get_if<StepReport>(&record);
    nlohmann::ordered_json line =
        step != nullptr ? record_of(*step)
                        : nlohmann::ordered_json::parse(std::get<std::string>(record));
    line["time"] = time;
    text += json_text(line) + '\n';
  }
  return text;
}

}  // namespace halay
