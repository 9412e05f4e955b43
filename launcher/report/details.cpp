#include <spdlog/fmt/chrono.h>
#include <spdlog/fmt/ranges.h>

#include <cmath>
#include <ctime>
#include <numeric>
#include <set>

#include "core/base/text.h"
#include "launcher/report/sections.h"

namespace halay::report {
namespace {

/// With more classes, a confusion matrix shows only colours, and puts each count in a tooltip.
constexpr std::size_t kMostNumberedClasses = 20;

Html times_of(const RunRecord& run) {
  if (run.times.empty()) {
    return Html().add(
        "<p>Times are recorded after some seconds, but not on a GPU or by a script.</p>");
  }
  Html rows;
  for (std::size_t rank = 0; rank < run.times.size(); ++rank) {
    const TimeSplit& split = run.times[rank];
    const double total = std::max(split.busy() + split.waiting, 1e-9);
    Html bar;
    Html cells;
    for (const auto& [part, seconds] :
         {std::pair{"data", split.data}, {"compute", split.compute}, {"waiting", split.waiting}}) {
      bar.add("<i class='{0}' style='width:{1:.2f}%' title='{0}: {2:.3g} s'></i>", part,
              100 * seconds / total, seconds);
      cells.add("<td>{:.1f}%</td>", 100 * seconds / total);
    }
    rows.add("<tr><th>{}</th><td>{}</td>{}<td><div class='bar'>{}</div></td></tr>\n", rank,
             run.timed_hosts[rank], cells, bar);
  }
  return table({"Rank", "Host", "Data", "Compute", "Waiting", ""}, rows)
      .add(
          "<p><i class='chip data'></i>data <i class='chip compute'></i>compute "
          "<i class='chip waiting'></i>waiting for other ranks</p>");
}

Html workers_of(const RunRecord& run) {
  if (run.workers.empty()) return {};
  Html rows;
  for (const auto& [rank, worker] : run.workers) {
    rows.add("<tr><th>{}</th><td>{}</td><td>{:.1f}</td><td>{:g}</td></tr>\n", rank, worker.steps,
             worker.staleness_sum / static_cast<double>(worker.steps), worker.most_staleness);
  }
  return Html().add("<div class='workers'><h3>Asynchronous steps</h3>{}</div>",
                    table({"Rank", "Recorded steps", "Mean staleness", "Most staleness"}, rows));
}

/// Lists each host with its number of ranks, as in "a ×4, b ×2".
std::string hosts_text(const std::vector<std::string>& hosts) {
  std::map<std::string, int> ranks;
  for (const std::string& host : hosts) ++ranks[host];
  std::vector<std::string> parts;
  for (const auto& [host, count] : ranks) parts.push_back(fmt::format("{} ×{}", host, count));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string date_text(double seconds) {
  const auto unix_time = static_cast<std::time_t>(std::min(seconds, 1e15));
  std::tm date{};
  return gmtime_r(&unix_time, &date) != nullptr ? fmt::format("{:%Y-%m-%d %H:%M:%S}", date) : "";
}

Html launches_of(const RunRecord& run) {
  Html rows;
  for (const RunRecord::Launch& launch : run.launches) {
    std::string kind = launch.step > 0 ? "resume" : "start";
    if (launch.restart > 0) kind = fmt::format("restart {}", launch.restart);
    rows.add("<tr><th>{}</th><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", kind,
             launch.step + 1, date_text(launch.unix_time), hosts_text(launch.hosts), launch.device);
  }
  return table({"Launch", "From step", "UTC", "Ranks", "Device"}, rows);
}

Html confusion_of(const RunRecord::Confusion& confusion) {
  const std::vector<std::string>& classes = confusion.classes;
  if (classes.empty()) return {};
  const bool numbered = classes.size() <= kMostNumberedClasses;
  Html head;
  Html rows;
  for (std::size_t label = 0; label < classes.size(); ++label) {
    const auto counts = std::span(confusion.counts).subspan(label * classes.size(), classes.size());
    const double samples = std::max(std::accumulate(counts.begin(), counts.end(), 0.0), 1.0);
    Html cells;
    for (std::size_t predicted = 0; predicted < classes.size(); ++predicted) {
      // The square root keeps rare mistakes visible.
      cells.add("<td style='--share:{:.2f}' title='{} taken for {}: {}'>{}</td>",
                std::sqrt(counts[predicted] / samples), classes[label], classes[predicted],
                counts[predicted], numbered ? Html().add("{}", counts[predicted]) : Html());
    }
    head.add("<th><span>{}</span></th>", classes[label]);
    rows.add("<tr><th>{}</th>{}</tr>\n", classes[label], cells);
  }
  return Html().add(
      "<div class='confusion'><h3>Confusion at step {}</h3><div class='scroll'><table class='{}'>"
      "<thead><tr><th></th>{}</tr></thead><tbody>\n{}</tbody></table></div>"
      "<p>A row for each label, a column for each prediction.</p></div>",
      confusion.step, numbered ? "numbered" : "dense", head, rows);
}

/// Lists the latest scores of each class or target, with a bar for its F1 or its R².
Html parts_of(const RunRecord& run) {
  constexpr std::size_t kMostParts = 1000;
  const RunRecord::Evaluation& score = run.final_test ? *run.final_test : run.latest;
  if (score.parts.empty()) return {};
  std::set<Metric> metrics;
  for (const PartScore& part : score.parts) {
    for (const auto& figure : part.figures) metrics.insert(figure.first);
  }
  const bool are_classes = metrics.contains(Metric::kF1);
  std::vector<std::string> headings{are_classes ? "Class" : "Target", "Support"};
  for (const Metric metric : metrics) headings.push_back(heading_of(metric));
  headings.emplace_back("");
  Html rows;
  for (const PartScore& part :
       std::span(score.parts).first(std::min(score.parts.size(), kMostParts))) {
    Html cells;
    for (const Metric metric : metrics)
      part.figures.contains(metric) ? cells.add("<td>{:#.4g}</td>", part.figures.at(metric))
                                    : cells.add("<td></td>");
    const auto bar = part.figures.find(are_classes ? Metric::kF1 : Metric::kR2);
    rows.add(
        "<tr><th>{}</th><td>{}</td>{}<td><div class='bar'><i class='compute' "
        "style='width:{:.1f}%'></i></div></td></tr>\n",
        part.name, part.support, cells,
        bar == part.figures.end() ? 0 : 100 * std::clamp(bar->second, 0.0, 1.0));
  }
  return Html().add(
      "<div class='parts'><h3>{} scores at step {}</h3>{}<p>The bars show {}.</p></div>",
      run.final_test || !run.has_validation ? "Test" : "Validation", score.step,
      table(headings, rows), are_classes ? "F1" : "R²");
}

}  // namespace

Html details_of(const RunRecord& run, std::size_t index) {
  return Html().add(
      "<section id='run-{}'><h2><i class='chip {}'></i>{}</h2>{}<div class='pair'><div>"
      "<div class='times'><h3>Each rank's times</h3>{}</div>{}"
      "<div class='launches'><h3>Launches and restarts</h3>{}</div></div>{}</div>{}</section>\n",
      index + 1, colour_of(index), run.name, summary_of(run.status), times_of(run), workers_of(run),
      launches_of(run), confusion_of(run.confusion), parts_of(run));
}

}  // namespace halay::report
