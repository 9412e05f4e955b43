#include "core/train/recent_records.h"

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
  records_.emplace_back(Stopwatch(), std::move(record));
  // However long a step takes, the few that rank 0 may not have reached are kept.
  constexpr std::size_t kFewestKept = 1 << 10;
  while (records_.size() > kMostKept ||
         (records_.size() > kFewestKept && records_.front().first.elapsed() > kLongestKept))
    records_.pop_front();
}

std::string RecentRecords::lines() const {
  std::string text;
  for (const auto& [age, record] : records_) {
    const auto* step = std::get_if<StepReport>(&record);
    text += (step != nullptr ? json_text(record_of(*step)) : std::get<std::string>(record)) + '\n';
  }
  return text;
}

}  // namespace halay
