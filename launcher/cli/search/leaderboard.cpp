#include "launcher/cli/search/leaderboard.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/base/csv_cell.h"
#include "core/base/text.h"

namespace halay::cli {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

constexpr std::size_t kShownTrials = 20;

const char* status_of(const Standing& standing) {
  constexpr std::array kNames{"finished", "stopped", "waiting", "failed"};
  return kNames.at(static_cast<std::size_t>(standing.status));
}

double share_of_steps(const Standing& standing) {
  return 1 / static_cast<double>(standing.divisor);
}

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

Leaderboard::Leaderboard(const Study& study, const Tournament::Rules& rules)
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

Json Leaderboard::to_json(const Standing& standing) const {
  const bool scored = !standing.scores.empty();
  Json record{{"trial", trials_[standing.trial].number},
              {"status", status_of(standing)},
              {"metric", metric_name()},
              {"score", scored ? Json(standing.mean) : Json()},
              {"spread", scored ? Json(standing.spread) : Json()},
              {"folds", standing.scores},
              {"share", share_of_steps(standing)},
              {"samples", standing.samples},
              {"settings", trials_[standing.trial].settings}};
  if (!standing.error.empty()) record["error"] = standing.error;
  return record;
}

std::string Leaderboard::to_csv(const std::vector<Standing>& standings) const {
  std::string text = "trial,status,score,spread";
  for (const std::string& key : keys_) text += ',' + csv_cell(key);
  for (std::int64_t fold = 1; fold <= rules_.folds; ++fold) text += fmt::format(",fold_{}", fold);
  text += ",share,samples,seconds,error\n";
  for (const Standing& standing : standings) {
    const bool scored = !standing.scores.empty();
    text += fmt::format("{},{},", trials_[standing.trial].number, status_of(standing));
    text += scored ? fmt::format("{},{}", standing.mean, standing.spread) : ",";
    for (const nlohmann::json& value : values_of(standing.trial))
      text += ',' + (value.is_string() ? csv_cell(text_of(value)) : text_of(value));
    text += scored ? fmt::format(",{}", fmt::join(standing.scores, ","))
                   : std::string(rules_.folds, ',');
    text += fmt::format(",{:.4g},{},{:.2f},{}\n", share_of_steps(standing), standing.samples,
                        standing.seconds, csv_cell(standing.error));
  }
  return text;
}

std::string Leaderboard::to_table(const std::vector<Standing>& standings) const {
  std::vector<Row> rows{{"trial", metric_name(), "spread"}};
  rows[0].insert(rows[0].end(), keys_.begin(), keys_.end());
  rows[0].emplace_back("status");
  for (const Standing& standing :
       std::span(standings).first(std::min(standings.size(), kShownTrials))) {
    const bool scored = !standing.scores.empty();
    Row& row = rows.emplace_back(
        Row{std::to_string(trials_[standing.trial].number),
            scored ? fmt::format("{:#.4g}", standing.mean) : "-",
            standing.scores.size() > 1 ? fmt::format("{:#.2g}", standing.spread) : "-"});
    for (const nlohmann::json& value : values_of(standing.trial))
      row.push_back(value.is_null() ? "-" : printable(text_of(value)));
    row.emplace_back(status_of(standing));
    if (standing.status == Standing::Status::kStopped)
      row.back() += fmt::format(" at 1/{}", standing.divisor);
  }
  std::string text = in_columns(rows);
  if (standings.size() > kShownTrials)
    text += fmt::format("\nand {} more in trials.csv", standings.size() - kShownTrials);
  return text;
}

}  // namespace halay::cli
