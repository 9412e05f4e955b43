#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "launcher/report/sections.h"

namespace halay::report {
namespace {

constexpr std::size_t kMostTrials = 1000;

/// Rounds a long fraction from trials.csv to four digits, and puts the full value in a tooltip.
Html cell_of(const std::string& text) {
  const std::optional<double> number = readers::parse_number(text, '.');
  if (!number || text.size() < 8 || text.find('.') == std::string::npos)
    return Html().add("<td>{}</td>", text);
  return Html().add("<td title='{}'>{:.4g}</td>", text, *number);
}

}  // namespace

Html leaderboard_of(const SearchRecord& search) {
  std::vector<std::string> headings = search.columns;
  if (const auto score = std::find(headings.begin(), headings.end(), "score");
      score != headings.end()) {
    *score = search.metric;
  }
  const std::size_t shown = std::min(search.trials.size(), kMostTrials);
  Html rows;
  for (std::size_t place = 0; place < shown; ++place) {
    Html cells;
    for (const std::string& text : search.trials[place]) cells.add("{}", cell_of(text));
    rows.add("<tr>{}</tr>\n", cells);
  }
  return Html().add(
      "<section class='search'><h2>Search {}</h2>{}{}{}<p>{}, the best first{}.</p></section>\n",
      search.name, summary_of(search.status), charts_of(search), table(headings, rows),
      counted(std::ssize(search.trials), "trial"),
      shown < search.trials.size() ? "; trials.csv has those that are not shown" : "");
}

}  // namespace halay::report
