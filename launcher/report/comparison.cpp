#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "launcher/report/chart.h"
#include "launcher/report/sections.h"

namespace halay::report {
namespace {

constexpr std::size_t kColours = 8;

Html score_cells(const RunRecord::Evaluation& score) {
  Html cells;
  score.loss ? cells.add("<td>{:#.4g}</td>", *score.loss) : cells.add("<td></td>");
  score.accuracy ? cells.add("<td>{:.4f}</td>", *score.accuracy) : cells.add("<td></td>");
  return cells;
}

Html median_of(const Curve& speed) {
  if (speed.empty()) return {};
  const double median = speed.median();
  return Html().add("{:.{}f}", median, median < 10 ? 2 : 1);
}

/// Returns the cells that only a language model fills.
Html language_cells(const RunRecord& run) {
  const std::optional<double>& perplexity = run.latest.perplexity;
  return Html().add("<td>{}</td><td>{}</td>", median_of(run.token_throughput),
                    perplexity ? Html().add("{:.5g}", *perplexity) : Html());
}

Html best_of(const RunRecord& run) {
  const RunRecord::Evaluation& best = run.best;
  const Metric metric = run.ranks_by(best);
  const std::optional<double> value = best.by(metric);
  if (!value) return {};
  const bool is_share = metric != Metric::kLoss && metric != Metric::kMae;
  return Html().add("{} {} at step {}", title_of(metric),
                    is_share ? fmt::format("{:.4f}", *value) : fmt::format("{:#.4g}", *value),
                    best.step);
}

/// Draws a chart for each figure that only evaluations have.
Html figure_charts(const std::vector<RunRecord>& runs) {
  std::map<Metric, Chart> charts;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    for (const auto& [metric, curve] : runs[index].test_figures)
      charts[metric].lines.push_back({&curve, colour_of(index), runs[index].name, true,
                                      metric >= Metric::kMae && runs[index].has_exploded()});
  }
  Html all;
  for (auto& [metric, chart] : charts) {
    chart.title = heading_of(metric);
    all.add("{}", draw(chart));
  }
  return all;
}

/// Draws a chart for each figure that scripts have named.
Html own_charts(const std::vector<RunRecord>& runs) {
  std::map<std::string, Chart> charts;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    for (const auto& [name, curves] : run.own_figures) {
      Chart& chart = charts.try_emplace(name, Chart{name}).first->second;
      chart.lines.push_back({&curves.first, colour_of(index), run.name, false, run.has_exploded()});
      chart.lines.push_back({&curves.second, colour_of(index), run.name, true, run.has_exploded()});
    }
  }
  Html all;
  for (const auto& [name, chart] : charts) all.add("{}", draw(chart));
  return all;
}

Html chart_of(const std::vector<RunRecord>& runs, Chart chart, Curve RunRecord::*training,
              Curve RunRecord::*test = nullptr) {
  const auto is_outlier = [&](std::size_t index) {
    return chart.scale == Chart::Scale::kLogarithmicIfWide && runs[index].has_exploded();
  };
  for (std::size_t index = 0; index < runs.size(); ++index) {
    chart.lines.push_back(
        {&(runs[index].*training), colour_of(index), runs[index].name, false, is_outlier(index)});
    for (const RunRecord::Launch& launch : runs[index].launches) {
      if (launch.step > 0) chart.marks.push_back({launch.place, colour_of(index)});
    }
  }
  // Evaluation curves are drawn last, so that no training curve covers their dots.
  for (std::size_t index = 0; test != nullptr && index < runs.size(); ++index)
    chart.lines.push_back(
        {&(runs[index].*test), colour_of(index), runs[index].name, true, is_outlier(index)});
  return draw(chart);
}

}  // namespace

std::string colour_of(std::size_t index) { return "run" + std::to_string(index % kColours); }

std::string heading_of(Metric metric) {
  std::string heading = metric == Metric::kR2 ? "R²" : title_of(metric);
  heading[0] = static_cast<char>(std::toupper(heading[0]));
  return heading;
}

Html badge_of(const RunStatus& status) {
  return Html().add("<b class='state {0}'>{0}</b>", name_of(status.state));
}

Html summary_of(const RunStatus& status) {
  return Html().add(
      "<p>{} {} {}{}{}{}</p>", badge_of(status), status.is_search ? "after trial" : "at step",
      status.step, status.last_step > 0 ? fmt::format(" of {}", status.last_step) : "",
      status.time_left ? fmt::format(", with {} left", duration_text(*status.time_left)) : "",
      status.error.empty() ? "" : ": " + status.error);
}

Html overview_of(const std::vector<RunRecord>& runs) {
  const bool any_validation = std::any_of(runs.begin(), runs.end(),
                                          [](const RunRecord& run) { return run.has_validation; });
  const bool any_language = std::any_of(runs.begin(), runs.end(), [](const RunRecord& run) {
    return run.latest.perplexity || !run.token_throughput.empty();
  });
  const RunRecord::Evaluation none;
  Html rows;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    rows.add("<tr><th><i class='chip {}'></i><a href='#run-{}'>{}</a></th><td>{}</td><td>{}</td>",
             colour_of(index), index + 1, run.name, run.model,
             run.launches.empty() ? Html() : Html().add("{}", run.launches.back().hosts.size()));
    rows.add("<td>{}</td><td>{}</td>{}{}<td>{}</td><td>{}</td>{}<td>{}</td></tr>\n", run.steps,
             run.epoch,
             any_validation ? score_cells(run.has_validation ? run.latest : none) : Html(),
             score_cells(run.has_validation ? run.final_test.value_or(none) : run.latest),
             best_of(run), median_of(run.throughput), any_language ? language_cells(run) : Html(),
             badge_of(run.status));
  }
  std::vector<std::string> headings{"Run", "Model", "Ranks", "Step", "Epoch"};
  if (any_validation) headings.insert(headings.end(), {"Validation loss", "Validation accuracy"});
  headings.insert(headings.end(), {"Test loss", "Test accuracy", "Best", "Samples/s, median"});
  if (any_language) headings.insert(headings.end(), {"Tokens/s, median", "Perplexity"});
  headings.emplace_back("State");
  return Html().add("<section id='runs'>{}</section>\n", table(headings, rows));
}

Html curves_of(const std::vector<RunRecord>& runs) {
  using enum Chart::Scale;
  const Html charts = Html().add(
      "{}{}{}{}{}{}{}{}{}{}",
      chart_of(runs, {"Loss", kLogarithmicIfWide}, &RunRecord::loss, &RunRecord::test_loss),
      chart_of(runs, {"Accuracy", kFitted}, &RunRecord::accuracy, &RunRecord::test_accuracy),
      figure_charts(runs), own_charts(runs),
      chart_of(runs, {"Perplexity", kLogarithmicIfWide}, &RunRecord::perplexity,
               &RunRecord::test_perplexity),
      chart_of(runs, {"Gradient norm", kLogarithmicIfWide}, &RunRecord::gradient_norm),
      chart_of(runs, {"Samples a second", kFromZero}, &RunRecord::throughput),
      chart_of(runs, {"Tokens a second", kFromZero}, &RunRecord::token_throughput),
      chart_of(runs, {"Learning rate", kFromZero}, &RunRecord::rate),
      chart_of(runs, {"Staleness", kFromZero}, &RunRecord::staleness));
  if (charts.empty()) return Html().add("<p>No step has been taken yet.</p>\n");
  return Html().add(
      "<section id='curves'><div class='pair'>{}</div><p>Thin lines are training, shaded "
      "to the extremes where steps are merged; bold lines with dots are the validation split, or "
      "else the test split. A dashed "
      "line marks a restart.</p></section>\n",
      charts);
}

Html settings_of(const std::vector<RunRecord>& runs) {
  std::set<std::string> names;
  std::vector<std::string> headings{"Setting"};
  for (const RunRecord& run : runs) {
    headings.push_back(run.name);
    for (const auto& [name, value] : run.settings) names.insert(name);
  }
  if (names.empty()) return {};
  Html different;
  Html alike;
  for (const std::string& name : names) {
    Html cells;
    std::set<std::string> values;
    for (const RunRecord& run : runs) {
      const std::string value = run.settings.contains(name) ? run.settings.at(name) : "";
      cells.add("<td>{}</td>", value);
      values.insert(value);
    }
    values.size() > 1 ? different.add("<tr class='differs'><th>{}</th>{}</tr>\n", name, cells)
                      : alike.add("<tr><th>{}</th>{}</tr>\n", name, cells);
  }
  return Html().add("<section id='settings'><h2>Settings</h2>{}</section>\n",
                    table(headings, different.add("{}", alike)));
}

}  // namespace halay::report
