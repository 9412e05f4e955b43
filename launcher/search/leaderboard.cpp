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

std::string flag_name(std::string key) {
  std::replace(key.begin(), key.end(), '_', '-');
  return key;
}

std::string text_of(const nlohmann::json& value) {
  if (value.is_number_float()) return to_text(value.get<double>());
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

}  // namespace

Leaderboard::Leaderboard(const Study& study, Rules rules)
    : trials_(study.trials()), rules_(std::move(rules)) {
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
        if (name != "set" && name != "values" &&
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

std::string name_of(const Study& study, std::int64_t trial) {
  Row pairs;
  for (const auto& item : study.trials()[trial].settings.items())
    pairs.push_back(item.key() + ' ' + text_of(item.value()));
  return fmt::format("trial {} ({})", trial + 1, fmt::join(pairs, ", "));
}

Json Leaderboard::to_json(const TrialStatus& status) const {
  const bool scored = !status.scores.empty();
  Json record{{"trial", status.trial + 1},
              {"status", status_of(status)},
              {"metric", rules_.metric},
              {"score", scored ? Json(status.mean) : Json()},
              {"spread", scored ? Json(status.spread) : Json()},
              {"folds", status.scores}};
  record.update(rules_.runs_commands
                    ? Json{{"step", status.step}}
                    : Json{{"share", share_of_steps(status)}, {"samples", status.samples}});
  record["settings"] = trials_[status.trial].settings;
  if (!status.error.empty()) record["error"] = status.error;
  return record;
}

std::string Leaderboard::to_csv(const std::vector<TrialStatus>& statuses) const {
  std::string text = "trial,status,score,spread";
  for (const std::string& key : keys_) text += ',' + csv_cell(key);
  for (std::int64_t run = 0; run < rules_.runs(); ++run)
    text += ',' + (rules_.runs() > 1 ? rules_.name_of_run(run, '_', "_") : "fold_1");
  text += rules_.runs_commands ? ",step,seconds,error\n" : ",share,samples,seconds,error\n";
  for (const TrialStatus& status : statuses) {
    const bool scored = !status.scores.empty();
    text += fmt::format("{},{},", status.trial + 1, status_of(status));
    text += scored ? fmt::format("{},{}", status.mean, status.spread) : ",";
    for (const nlohmann::json& value : values_of(status.trial))
      text += ',' + (value.is_number() ? text_of(value) : csv_cell(text_of(value)));
    for (const double score : status.scores) text += fmt::format(",{}", score);
    text.append(rules_.runs() - status.scores.size(), ',');
    text += rules_.runs_commands
                ? fmt::format(",{}", status.step)
                : fmt::format(",{:.4g},{}", share_of_steps(status), status.samples);
    text += fmt::format(",{:.2f},{}\n", status.seconds, csv_cell(status.error));
  }
  return text;
}

std::string Leaderboard::to_table(const std::vector<TrialStatus>& statuses) const {
  std::vector<Row> rows{{"trial", rules_.metric, "spread"}};
  rows[0].insert(rows[0].end(), keys_.begin(), keys_.end());
  rows[0].emplace_back("status");
  for (const TrialStatus& status :
       std::span(statuses).first(std::min(statuses.size(), kShownTrials))) {
    const bool scored = !status.scores.empty();
    Row& row = rows.emplace_back(
        Row{std::to_string(status.trial + 1), scored ? fmt::format("{:#.4g}", status.mean) : "-",
            status.scores.size() > 1 ? fmt::format("{:#.2g}", status.spread) : "-"});
    for (const nlohmann::json& value : values_of(status.trial))
      row.push_back(value.is_null() ? "-" : printable(text_of(value)));
    row.emplace_back(status_of(status));
    if (status.status == TrialStatus::Status::kStopped)
      row.back() += rules_.runs_commands ? fmt::format(" at step {}", status.step)
                                         : fmt::format(" at 1/{}", status.divisor);
  }
  std::string text = in_columns(rows);
  if (statuses.size() > kShownTrials)
    text += fmt::format("\nand {} more in trials.csv", statuses.size() - kShownTrials);
  return text;
}

}  // namespace halay::search
