#include "launcher/cli/search/leaderboard.h"

#include <spdlog/fmt/ranges.h>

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

}  // namespace

nlohmann::json json_of(const FlagValue& value) {
  return std::visit([](const auto& held) { return nlohmann::json(held); }, value);
}

Json Leaderboard::settings_of(std::int64_t trial) const {
  Json settings = Json::object();
  for (const Dimension& dimension : space_.dimensions()) {
    const FlagValue& value = candidates_[trial][settings.size()];
    settings[dimension.key] = json_of(value);
  }
  return settings;
}

std::string Leaderboard::name_of(std::int64_t trial) const {
  Row pairs;
  for (const Dimension& dimension : space_.dimensions())
    pairs.push_back(dimension.key + ' ' + to_text(candidates_[trial][pairs.size()]));
  return fmt::format("trial {} ({})", trial + 1, fmt::join(pairs, ", "));
}

Json Leaderboard::to_json(const Standing& standing) const {
  const bool scored = !standing.scores.empty();
  Json record{{"trial", standing.trial + 1},
              {"status", status_of(standing)},
              {"metric", metric_name()},
              {"score", scored ? Json(standing.mean) : Json()},
              {"spread", scored ? Json(standing.spread) : Json()},
              {"folds", standing.scores},
              {"share", share_of_steps(standing)},
              {"samples", standing.samples},
              {"settings", settings_of(standing.trial)}};
  if (!standing.error.empty()) record["error"] = standing.error;
  return record;
}

std::string Leaderboard::to_csv(const std::vector<Standing>& standings) const {
  std::string text = "trial,status,score,spread";
  for (const Dimension& dimension : space_.dimensions()) text += ',' + csv_cell(dimension.key);
  for (std::int64_t fold = 1; fold <= rules_.folds; ++fold) text += fmt::format(",fold_{}", fold);
  text += ",share,samples,seconds,error\n";
  for (const Standing& standing : standings) {
    const bool scored = !standing.scores.empty();
    text += fmt::format("{},{},", standing.trial + 1, status_of(standing));
    text += scored ? fmt::format("{},{}", standing.mean, standing.spread) : ",";
    for (const FlagValue& value : candidates_[standing.trial])
      text += ',' + (std::holds_alternative<std::string>(value) ? csv_cell(to_text(value))
                                                                : to_text(value));
    text += scored ? fmt::format(",{}", fmt::join(standing.scores, ","))
                   : std::string(rules_.folds, ',');
    text += fmt::format(",{:.4g},{},{:.2f},{}\n", share_of_steps(standing), standing.samples,
                        standing.seconds, csv_cell(standing.error));
  }
  return text;
}

std::string Leaderboard::to_table(const std::vector<Standing>& standings) const {
  std::vector<Row> rows{{"trial", metric_name(), "spread"}};
  for (const Dimension& dimension : space_.dimensions()) rows[0].push_back(dimension.key);
  rows[0].emplace_back("status");
  for (const Standing& standing :
       std::span(standings).first(std::min(standings.size(), kShownTrials))) {
    const bool scored = !standing.scores.empty();
    Row& row = rows.emplace_back(Row{
        std::to_string(standing.trial + 1), scored ? fmt::format("{:#.4g}", standing.mean) : "-",
        standing.scores.size() > 1 ? fmt::format("{:#.2g}", standing.spread) : "-"});
    for (const FlagValue& value : candidates_[standing.trial])
      row.push_back(printable(to_text(value)));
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
