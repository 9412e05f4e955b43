#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "launcher/report/chart.h"
#include "launcher/report/plot.h"
#include "launcher/report/sections.h"

namespace halay::report {
namespace {

constexpr std::size_t kColouredTrials = 5;
constexpr std::size_t kMostDots = 1000;
/// The good trials lie close together, so scores get a logarithmic axis sooner than usual.
constexpr double kWideScores = 15;

/// Tells the scores that would squeeze all others into a line from the rest.
class Fence {
 public:
  explicit Fence(const SearchRecord& search) {
    std::vector<double> scores;
    for (std::size_t place = 0; place < search.trials.size(); ++place) {
      if (const auto score = search.score_of(place)) scores.push_back(*score);
    }
    if (scores.empty()) return;
    best_ = scores[0];
    for (double& score : scores) score = std::abs(score - best_);
    // Of an even count, the better middle one is taken, since half of the trials may have diverged.
    std::ranges::sort(scores);
    reach_ = std::max(50 * scores[(scores.size() - 1) / 2], 10 * std::abs(best_));
  }

  bool holds(double score) const { return reach_ == 0 || std::abs(score - best_) <= reach_; }

 private:
  double best_ = 0;
  double reach_ = 0;
};

std::string colour_of_place(std::size_t place) {
  return place < kColouredTrials ? colour_of(place) : "other";
}

Html trial_curves(const SearchRecord& search, const Fence& fence) {
  const bool is_loss = search.metric == name_of(Metric::kLoss);
  Chart chart{"Each trial's " + search.metric,
              is_loss ? Chart::Scale::kLogarithmicIfWide : Chart::Scale::kFitted};
  chart.wide = kWideScores;
  Html legend;
  // The best are drawn last, so that nothing covers them.
  for (std::size_t place = search.runs.size(); place-- > 0;) {
    const RunRecord& run = search.runs[place];
    const Curve* curve = run.evaluations_by(search.metric);
    if (curve == nullptr || curve->empty()) continue;
    const bool is_outlier = !fence.holds(curve->points().back().mean) ||
                            (search.metric != name_of(Metric::kAccuracy) && run.has_exploded());
    chart.lines.push_back(
        {curve, colour_of_place(place), run.name, place < kColouredTrials, is_outlier});
    if (place < kColouredTrials)
      legend = Html().add("<i class='chip {}'></i>{} {}", colour_of(place), run.name, legend);
  }
  return chart.lines.empty() ? Html() : Html().add("<div>{}<p>{}</p></div>", draw(chart), legend);
}

/// Returns an axis for those of the `scores` that are within the fence, and whether any is not.
std::pair<Axis, bool> axis_for(std::vector<double> scores, const Fence& fence) {
  const auto within =
      std::ranges::partition(scores, std::bind_front(&Fence::holds, &fence)).begin();
  const bool is_cut_off = within != scores.begin() && within != scores.end();
  const auto [least, most] =
      std::minmax_element(scores.begin(), is_cut_off ? within : scores.end());
  return {Axis::fitted(*least, *most, kWideScores), is_cut_off};
}

Html best_over_time(const SearchRecord& search, const Fence& fence) {
  if (search.progress.empty()) return {};
  std::vector<double> scores;
  double last = 0;
  for (const auto& [seconds, score] : search.progress) {
    scores.push_back(score);
    last = std::max(last, seconds);
  }
  const auto [up, is_cut_off] = axis_for(scores, fence);
  const Plot plot(Axis::durations(last), up);
  Html steps;
  Html dots;
  std::optional<double> best;
  for (const auto& [seconds, score] : search.progress) {
    if (best == score) continue;
    if (best) steps.add("{:.1f},{:.1f} ", plot.x(seconds), plot.y(*best));
    steps.add("{:.1f},{:.1f} ", plot.x(seconds), plot.y(score));
    dots.add("<circle cx='{:.1f}' cy='{:.1f}' r='3.5'><title>{:.6g} after {}</title></circle>",
             plot.x(seconds), plot.y(score), score,
             duration_text(Seconds(std::min(seconds, 1e10))));
    best = score;
  }
  steps.add("{:.1f},{:.1f}", plot.x(last), plot.y(scores.back()));
  const std::string title = fmt::format("The best {} over time", search.metric);
  return figure(
      title, up, is_cut_off,
      plot.svg("best", title,
               Html().add("<g class='test run0'><polyline points='{}'/>{}</g>", steps, dots)));
}

/// Returns an axis for a setting's values, and the position of each.
std::pair<Axis, std::vector<double>> axis_for(const std::vector<std::string>& values) {
  constexpr std::size_t kMostLabels = 12;
  constexpr std::size_t kLettersAcross = 72;
  std::vector<double> numbers;
  for (const std::string& value : values) {
    if (const auto number = readers::parse_number(value, '.'); number && std::abs(*number) < 1e150)
      numbers.push_back(*number);
  }
  if (numbers.size() == values.size()) {
    const auto [least, most] = std::ranges::minmax(numbers);
    const bool are_whole =
        std::ranges::all_of(numbers, [](double number) { return number == std::floor(number); });
    const Axis axis = Axis::fitted(least, most);
    return {are_whole && !axis.is_logarithmic() ? Axis::linear(least, most, 1) : axis, numbers};
  }
  const std::set<std::string> distinct(values.begin(), values.end());
  numbers.clear();
  for (const std::string& value : values)
    numbers.push_back(static_cast<double>(std::distance(distinct.begin(), distinct.find(value))));
  std::vector<std::string> labels;
  for (const std::string& value : distinct) {
    // A path's end says most, and each dot's tooltip has all of it.
    std::size_t start = value.size() - std::min(value.size(), kLettersAcross / distinct.size());
    while (start < value.size() && (static_cast<unsigned char>(value[start]) & 0xC0U) == 0x80U)
      ++start;
    labels.push_back(distinct.size() > kMostLabels ? ""
                                                   : (start > 0 ? "…" : "") + value.substr(start));
  }
  return {Axis::categories(labels), numbers};
}

Html score_against(const SearchRecord& search, std::size_t column, const Fence& fence) {
  std::vector<std::size_t> places;
  std::vector<std::string> values;
  std::vector<double> scores;
  for (std::size_t place = 0; place < std::min(search.trials.size(), kMostDots); ++place) {
    const std::optional<double> score = search.score_of(place);
    if (!score || search.trials[place][column].empty()) continue;
    places.push_back(place);
    values.push_back(search.trials[place][column]);
    scores.push_back(*score);
  }
  if (std::set(values.begin(), values.end()).size() < 2) return {};
  const auto [up, is_cut_off] = axis_for(scores, fence);
  const auto [across, positions] = axis_for(values);
  const Plot plot(across, up);
  Html dots;
  for (std::size_t index = places.size(); index-- > 0;) {
    const std::vector<std::string>& row = search.trials[places[index]];
    if (!plot.shows(scores[index])) continue;
    dots.add(
        "<circle class='{} {}' cx='{:.1f}' cy='{:.1f}' r='4'><title>trial {}, {} {}: "
        "{:.6g}</title></circle>",
        colour_of_place(places[index]),
        row[SearchRecord::kStatusColumn] == "finished" ? "whole" : "part", plot.x(positions[index]),
        plot.y(scores[index]), row[0], search.columns[column], values[index], scores[index]);
  }
  const std::string title = fmt::format("The {} against {}", search.metric, search.columns[column]);
  return figure(title, up, is_cut_off, plot.svg("dots", title, dots));
}

}  // namespace

Html charts_of(const SearchRecord& search) {
  const Fence fence(search);
  Html charts = Html().add("{}{}", trial_curves(search, fence), best_over_time(search, fence));
  for (std::int64_t column = search.settings.begin; column < search.settings.end; ++column)
    charts.add("{}", score_against(search, column, fence));
  if (charts.empty()) return {};
  return Html().add(
      "<div class='pair'>{}</div><p>The best trials have colours. A hollow dot is the score of a "
      "trial "
      "that has taken only some of its steps.</p>",
      charts);
}

}  // namespace halay::report
