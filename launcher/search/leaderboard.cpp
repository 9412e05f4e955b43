#include "launcher/search/leaderboard.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/base/text.h"
#include "core/io/csv_cell.h"

namespace halay::search {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

constexpr std::size_t kShownTrials = 20;

const char* status_of(const TrialStatus& status) {
  constexpr std::array kNames{"finished", "stopped", "waiting", "failed"};
  return kNames.at(static_cast<std::size_t>(status.status));
}

double share_of_steps(const TrialStatus& status) { return 1 / static_cast<double>(status.divisor); }

std::string in_columns(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Row& row : rows) {
    if (!text.empty()) text += '\n';
    for (std::size_t column = 0; column < row.size(); ++column)
      text += fmt::format("{:<{}}", row[column], column + 1 < row.size() ? widths[column] + 2 : 1);
  }
  return text;
}

std::string flag_name(std::string key) {
  std::replace(key.begin(), key.end(), '_', '-');
  return key;
}

std::string text_of(const nlohmann::json& value) {
  if (value.is_number_float()) return to_text(value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

}  // namespace

Leaderboard::Leaderboard(const Study& study, const HalvingScheduler::Rules& rules)
    : trials_(study.trials()), rules_(rules) {
  for (const Study::Entry& entry : trials_) {
    for (const auto& item : entry.settings.items()) {
      if (std::find(keys_.begin(), keys_.end(), item.key()) == keys_.end())
        keys_.push_back(item.key());
    }
  }
  // Flags that differ between launches tell their trials apart too.
  for (const Study::Entry& entry : trials_) {
    for (const nlohmann::json* key : {&entry.key, &trials_[0].key}) {
      for (const auto& item : key->items()) {
        const std::string& name = item.key();
        const auto is_shown = [&](const std::string& shown) { return flag_name(shown) == name; };
        if (name != "set" &&
            entry.key.value(name, nlohmann::json()) !=
                trials_[0].key.value(name, nlohmann::json()) &&
            std::none_of(keys_.begin(), keys_.end(), is_shown) &&
            (name != "model-file" || entry.key["model"] == trials_[0].key["model"]))
          keys_.push_back(name);
      }
    }
  }
}

std::vector<nlohmann::json> Leaderboard::values_of(std::int64_t trial) const {
  const Study::Entry& entry = trials_[trial];
  std::vector<nlohmann::json> values;
  values.reserve(keys_.size());
  for (const std::string& key : keys_) {
    values.push_back(entry.settings.contains(key)
                         ? nlohmann::json(entry.settings[key])
                         : entry.key.value(flag_name(key), nlohmann::json()));
  }
  return values;
}

std::string Leaderboard::name_of(std::int64_t trial) const {
  Row pairs;
  for (const auto& item : trials_[trial].settings.items())
    pairs.push_back(item.key() + ' ' + text_of(item.value()));
  return fmt::format("trial {} ({})", trials_[trial].number, fmt::join(pairs, ", "));
}

Json Leaderboard::to_json(const TrialStatus& status) const {
  const bool scored = !status.scores.empty();
  Json record{{"trial", trials_[status.trial].number},
              {"status", status_of(status)},
              {"metric", metric_name()},
              {"score", scored ? Json(status.mean) : Json()},
              {"spread", scored ? Json(status.spread) : Json()},
              {"folds", status.scores},
              {"share", share_of_steps(status)},
              {"samples", status.samples},
              {"settings", trials_[status.trial].settings}};
  if (!status.error.empty()) record["error"] = status.error;
  return record;
}

std::string Leaderboard::to_csv(const std::vector<TrialStatus>& statuses) const {
  std::string text = "trial,status,score,spread";
  for (const std::string& key : keys_) text += ',' + csv_cell(key);
  for (std::int64_t fold = 1; fold <= rules_.folds; ++fold) text += fmt::format(",fold_{}", fold);
  text += ",share,samples,seconds,error\n";
  for (const TrialStatus& status : statuses) {
    const bool scored = !status.scores.empty();
    text += fmt::format("{},{},", trials_[status.trial].number, status_of(status));
    text += scored ? fmt::format("{},{}", status.mean, status.spread) : ",";
    for (const nlohmann::json& value : values_of(status.trial))
      text += ',' + (value.is_string() ? csv_cell(text_of(value)) : text_of(value));
    text +=
        scored ? fmt::format(",{}", fmt::join(status.scores, ",")) : std::string(rules_.folds, ',');
    text += fmt::format(",{:.4g},{},{:.2f},{}\n", share_of_steps(status), status.samples,
                        status.seconds, csv_cell(status.error));
  }
  return text;
}

std::string Leaderboard::to_table(const std::vector<TrialStatus>& statuses) const {
  std::vector<Row> rows{{"trial", metric_name(), "spread"}};
  rows[0].insert(rows[0].end(), keys_.begin(), keys_.end());
  rows[0].emplace_back("status");
  for (const TrialStatus& status :
       std::span(statuses).first(std::min(statuses.size(), kShownTrials))) {
    const bool scored = !status.scores.empty();
    Row& row = rows.emplace_back(
        Row{std::to_string(trials_[status.trial].number),
            scored ? fmt::format("{:#.4g}", status.mean) : "-",
            status.scores.size() > 1 ? fmt::format("{:#.2g}", status.spread) : "-"});
    for (const nlohmann::json& value : values_of(status.trial))
      row.push_back(value.is_null() ? "-" : printable(text_of(value)));
    row.emplace_back(status_of(status));
    if (status.status == TrialStatus::Status::kStopped)
      row.back() += fmt::format(" at 1/{}", status.divisor);
  }
  std::string text = in_columns(rows);
  if (statuses.size() > kShownTrials)
    text += fmt::format("\nand {} more in trials.csv", statuses.size() - kShownTrials);
  return text;
}

}  // namespace halay::search
