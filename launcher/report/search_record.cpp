#include "launcher/report/search_record.h"

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/data/readers/csv.h"
#include "core/io/csv_cell.h"
#include "halay/base/errors.h"
#include "launcher/report/folders.h"
#include "launcher/report/json_files.h"

namespace halay::report {
namespace {

constexpr std::size_t kMostRuns = 100;

void read_trials(std::string_view text, SearchRecord& search) {
  // A spreadsheet program may have saved the file with a byte-order mark.
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  readers::CsvRows rows(text, ',');
  if (!rows.next() || rows.cells().size() < 2 || rows.cells()[0] != "trial")
    throw InputError("does not start with the columns of a search");
  search.columns = rows.cells();
  while (rows.next()) {
    if (rows.cells().size() != search.columns.size()) {
      throw InputError(fmt::format("line {} has {}, not {}", rows.line(),
                                   counted(std::ssize(rows.cells()), "cell"),
                                   search.columns.size()));
    }
    for (std::string& cell : search.trials.emplace_back(rows.cells())) {
      if (cell.starts_with('\'') && looks_like_formula(cell.substr(1))) cell.erase(0, 1);
    }
  }
}

/// The settings follow the spread, and end at the first run's score.
Range find_settings(const std::vector<std::string>& columns) {
  constexpr std::int64_t kFirst = 4;
  // The last columns are "share, samples, seconds, error", or for a command "step, seconds, error".
  const bool is_command = columns.size() > kFirst && columns.end()[-3] == "step";
  std::int64_t end = std::ssize(columns) - (is_command ? 3 : 4);
  const auto is_run = [](const std::string& name) {
    return (name.starts_with("fold_") || name.starts_with("repeat_")) &&
           std::isdigit(static_cast<unsigned char>(name.back())) != 0;
  };
  while (end > kFirst && is_run(columns[end - 1])) --end;
  return {kFirst, std::max(end, kFirst)};
}

void read_runs(const Path& folder, SearchRecord& search) {
  for (const std::vector<std::string>& row : search.trials) {
    if (search.runs.size() == kMostRuns) return;
    if (row[0].find_first_not_of("0123456789") != std::string::npos) continue;
    Path run = folder / "trials" / row[0];
    if (const std::vector<Path> inner = subfolders_of(run); !holds_run(run) && !inner.empty())
      run = inner[0];
    if (holds_run(run)) search.runs.emplace_back(read_run({.path = run})).name = "trial " + row[0];
  }
}

}  // namespace

std::optional<double> SearchRecord::score_of(std::size_t place) const {
  if (columns.size() <= kScoreColumn) return std::nullopt;
  const std::optional<double> score = readers::parse_number(trials[place][kScoreColumn], '.');
  return score && std::abs(*score) < 1e150 ? score : std::nullopt;
}

SearchRecord read_search(const RunStatus& status) {
  SearchRecord search = read_leaderboard_of(status.path);
  search.status = status;
  if (!status.metric.empty()) search.metric = status.metric;
  search.settings = find_settings(search.columns);
  read_runs(status.path, search);
  std::string metric;
  read_lines(status.path / run_files::kHistory, [&](const nlohmann::json& record) {
    metric = record.value("metric", metric);
    if (const auto score = number_in(record, "score"); score && metric == search.metric)
      search.progress.emplace_back(at_least_zero(record.at("seconds")), *score);
  });
  return search;
}

SearchRecord read_leaderboard_of(const Path& folder) {
  SearchRecord search{.name = folder.string()};
  read_record(folder / "best.json", [&](const nlohmann::json& best) {
    search.metric = best.at("metric").get<std::string>();
  });
  const Path path = folder / "trials.csv";
  if (!path_exists(path)) return search;
  const std::string text = read_file(path, 1 << 30);
  try {
    read_trials(text, search);
  } catch (const InputError& error) {
    reject_file(path, fmt::format("{}; running the search again writes it anew", error.what()));
  }
  return search;
}

}  // namespace halay::report
