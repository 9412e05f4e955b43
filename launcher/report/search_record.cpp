#include "launcher/report/search_record.h"

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "core/io/csv_cell.h"
#include "halay/base/errors.h"
#include "launcher/report/json_files.h"

namespace halay::report {
namespace {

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

}  // namespace

bool holds_search(const Path& folder) { return path_exists(folder / "search.json"); }

SearchRecord read_search(const Path& folder) {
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
