#include "launcher/report/run_record.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/checkpoint/run_files.h"
#include "launcher/report/json_files.h"

namespace halay::report {
namespace {

using nlohmann::json;

bool is_best_yet(const RunRecord::Evaluation& score, const RunRecord& run) {
  Metric metric = run.ranks_by(score);
  if (score.by(metric) == run.best.by(metric)) metric = Metric::kLoss;
  const std::optional<double> value = score.by(metric);
  const std::optional<double> best = run.best.by(metric);
  return value && (!best || is_better(*value, *best, metric));
}

Figures figures_in(const json& record) {
  Figures figures;
  for (auto index = static_cast<std::size_t>(Metric::kBalancedAccuracy);
       index < kMetricNames.size(); ++index) {
    const auto metric = static_cast<Metric>(index);
    if (const auto value = number_in(record, key_of(metric).c_str())) figures[metric] = *value;
  }
  return figures;
}

std::vector<PartScore> parts_in(const json& record) {
  std::vector<PartScore> parts;
  for (const json& part : record.value("classes", record.value("outputs", json::array())))
    parts.push_back(
        {part.at("name").get<std::string>(), count_in(part, "support"), figures_in(part)});
  return parts;
}

/// A poor model's perplexity can overflow, so it is taken from the loss, within what a chart draws.
std::optional<double> perplexity_in(const json& record) {
  constexpr double kLargestLoss = 300;
  const std::optional<double> loss = number_in(record, "loss");
  if (!loss || !record.contains("perplexity")) return std::nullopt;
  return std::exp(std::min(*loss, kLargestLoss));
}

/// Follows a run's records, and counts its samples and its time. The time between launches is left
/// out. The run outlives it.
class PlaceCounter {
 public:
  explicit PlaceCounter(RunRecord& run) : launches_(run.launches) {
    // Release 0.1 has recorded no samples, so its epochs' short last batches count in full.
    if (run.settings.contains("global-batch"))
      usual_batch_ = std::strtod(run.settings["global-batch"].c_str(), nullptr);
    for (RunRecord::Launch& launch : launches_)
      launch.place = {static_cast<double>(launch.step), NAN, NAN};
  }

  Place advance(std::int64_t step, const json& record) {
    const std::optional<double> time = number_in(record, "time");
    const double speed = number_in(record, "samples_per_second").value_or(0);
    // A launch has written the records after its step, unless a later launch has repeated them.
    for (std::size_t next = launches_.size(); next > begun_; --next) {
      const RunRecord::Launch& launch = launches_[next - 1];
      if (time ? launch.unix_time > *time : launch.step >= step) continue;
      for (; begun_ < next; ++begun_) {
        if (static_cast<double>(launches_[begun_].step) == place_[0])
          launches_[begun_].place = place_;
      }
      time_ = launch.unix_time;
    }
    const double own_batch = begun_ > 0 ? launches_[begun_ - 1].samples_per_step : 0;
    const double batch = own_batch > 0 ? own_batch : usual_batch_ > 0 ? usual_batch_ : NAN;
    const double samples = std::max(static_cast<double>(step) - place_[0], 0.0) * batch;
    double seconds = samples == 0 ? 0 : speed > 0 ? samples / speed : NAN;
    if (time) seconds = std::max(*time - std::exchange(time_, time).value_or(*time), 0.0);
    return place_ = {static_cast<double>(step), finite(place_[1] + samples),
                     finite(place_[2] + seconds)};
  }

 private:
  static double finite(double sum) { return sum < 1e150 ? sum : NAN; }

  std::vector<RunRecord::Launch>& launches_;
  double usual_batch_ = 0;
  /// The count of launches up to the one that has written the latest record.
  std::size_t begun_ = 0;
  std::optional<double> time_;
  Place place_{};
};

/// Adds the figures that only a script knows.
void add_own_figures(RunRecord& run, const json& record, const Place& place) {
  constexpr std::size_t kMostFigures = 24;
  constexpr auto kKnown =
      std::to_array<std::string_view>({"step", "epoch", "time", "lr", "samples_per_second",
                                       "tokens_per_second", "gradient_norm", "perplexity"});
  const bool is_step = record["event"] == "step";
  for (const auto& [key, value] : record.items()) {
    std::string name = key;
    std::ranges::replace(name, '_', '-');
    const std::optional<Metric> metric = metric_named(name);
    const bool is_known = std::ranges::count(kKnown, key) > 0 ||
                          (metric && (!is_step || *metric <= Metric::kAccuracy));
    if (is_known || !value.is_number() ||
        (run.own_figures.size() == kMostFigures && !run.own_figures.contains(key)))
      continue;
    auto& [steps, evaluations] = run.own_figures[key];
    (is_step ? steps : evaluations).add(place, number_in(record, key.c_str()).value());
  }
}

void add_metrics(RunRecord& run, PlaceCounter& counter, bool is_script, const json& record) {
  const auto& event = record.at("event").get_ref<const std::string&>();
  if (event != "step" && event != "eval") return;
  // All fields are read before `run` is changed, so that a damaged record has no effect.
  const RunRecord::Evaluation score{count_in(record, "step"),
                                    number_in(record, "loss"),
                                    number_in(record, "accuracy"),
                                    perplexity_in(record),
                                    figures_in(record),
                                    is_script ? std::vector<PartScore>() : parts_in(record)};
  const std::optional<double> throughput = number_in(record, "samples_per_second");
  const std::optional<double> token_throughput = number_in(record, "tokens_per_second");
  const std::optional<double> gradient_norm = number_in(record, "gradient_norm");
  const std::optional<double> rate = number_in(record, "lr");
  std::optional<double> staleness;
  if (!is_script) staleness = number_in(record, "staleness");
  const std::int64_t rank = staleness ? count_in(record, "rank") : 0;
  const std::string split = record.value("split", "");
  const std::int64_t epoch = record.contains("epoch") ? count_in(record, "epoch") : 0;
  const Place place = counter.advance(score.step, record);
  run.epoch = std::max(run.epoch, epoch);
  run.steps = std::max(run.steps, score.step);

  const auto add = [&](Curve& curve, const std::optional<double>& value) {
    if (value) curve.add(place, *value);
  };
  if (is_script && (split != "test" || !run.has_validation)) add_own_figures(run, record, place);
  if (event == "step") {
    add(run.loss, score.loss);
    add(run.accuracy, score.accuracy);
    add(run.perplexity, score.perplexity);
    add(run.throughput, throughput);
    add(run.token_throughput, token_throughput);
    add(run.gradient_norm, gradient_norm);
    add(run.rate, rate);
    add(run.staleness, staleness);
    if (staleness) {
      RunRecord::Worker& worker = run.workers[rank];
      worker = {worker.steps + 1, worker.staleness_sum + *staleness,
                std::max(worker.most_staleness, *staleness)};
    }
    run.final_test.reset();
  } else if (split == "test" && run.has_validation) {
    run.final_test = score;
  } else {
    if (split == "validation" && !std::exchange(run.has_validation, true)) run.best = {};
    add(run.test_loss, score.loss);
    add(run.test_accuracy, score.accuracy);
    add(run.test_perplexity, score.perplexity);
    for (const auto& [metric, value] : score.figures) run.test_figures[metric].add(place, value);
    run.latest = score;
    // A test score never counts as the best. Format-1 records name no split, and do count.
    if (split != "test" && is_best_yet(score, run)) run.best = score;
  }
}

void add_times(RunRecord& run, const json& record) {
  if (run.launches.empty()) return;
  const std::vector<std::string>& hosts = run.launches.back().hosts;
  std::vector<TimeSplit> sums =
      hosts == run.timed_hosts ? run.times : std::vector<TimeSplit>(hosts.size());
  for (std::size_t rank = 0; rank < sums.size(); ++rank) {
    sums[rank].data += at_least_zero(record.at("data").at(rank));
    sums[rank].compute += at_least_zero(record.at("compute").at(rank));
    sums[rank].waiting += at_least_zero(record.at("waiting").at(rank));
  }
  run.times = std::move(sums);
  run.timed_hosts = hosts;
}

void add_history(RunRecord& run, const json& record) {
  if (record.at("event") == "times") return add_times(run, record);
  if (record.at("event") != "launch") return;
  run.metric = record.value("metric", "");
  run.launches.push_back({count_in(record, "step"), at_least_zero(record.at("time")),
                          count_in(record, "restart"), record.at("device").get<std::string>(),
                          record.at("hosts").get<std::vector<std::string>>(),
                          number_in(record, "samples_per_step").value_or(0)});
}

void add_confusion(RunRecord& run, const json& record) {
  RunRecord::Confusion confusion{count_in(record, "step"),
                                 record.at("classes").get<std::vector<std::string>>()};
  for (const json& count : record.at("counts")) confusion.counts.push_back(at_least_zero(count));
  const auto side = static_cast<std::size_t>(std::sqrt(confusion.counts.size()));
  if (side * side != confusion.counts.size()) throw DamagedRecord();
  while (confusion.classes.size() < side)
    confusion.classes.push_back(std::to_string(confusion.classes.size()));
  confusion.classes.resize(side);
  run.confusion = std::move(confusion);
}

}  // namespace

bool RunRecord::has_exploded() const {
  const std::vector<Curve::Point> points = (loss.empty() ? test_loss : loss).points();
  if (status.state == RunState::kDiverged) return true;
  if (points.empty()) return false;
  // A loss that may be negative passes 0, so its first value says less of its usual size.
  const double first = points[0].least > 0 ? points[0].least : std::max(-points[0].most, 1.0);
  const auto is_far_out = [&](const Curve::Point& point) {
    return point.most > 100 * first || point.least < -1e4 * std::max(first, 1.0);
  };
  return points.back().mean > 3 * first || std::ranges::any_of(points, is_far_out);
}

const Curve* RunRecord::evaluations_by(const std::string& figure) const {
  const std::optional<Metric> which = metric_named(figure);
  if (!which) return own_figures.contains(figure) ? &own_figures.at(figure).second : nullptr;
  if (*which <= Metric::kAccuracy) return *which == Metric::kLoss ? &test_loss : &test_accuracy;
  return test_figures.contains(*which) ? &test_figures.at(*which) : nullptr;
}

RunRecord read_run(const RunStatus& status) {
  const Path& folder = status.path;
  RunRecord run{.status = status, .name = folder.string()};
  bool is_script = false;
  read_record(folder / run_files::kSettings, [&](const json& record) {
    run.model = record.at("model").get<std::string>();
    run.settings = texts_of(record.at("settings"));
    is_script = record.contains("script");
  });
  read_lines(folder / run_files::kHistory, [&](const json& record) { add_history(run, record); });
  PlaceCounter counter(run);
  read_lines(folder / run_files::kMetrics,
             [&](const json& record) { add_metrics(run, counter, is_script, record); });
  read_record(folder / run_files::kConfusion,
              [&](const json& record) { add_confusion(run, record); });
  return run;
}

}  // namespace halay::report
