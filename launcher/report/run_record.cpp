#include "launcher/report/run_record.h"

#include <cmath>
#include <utility>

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

void add_metrics(RunRecord& run, const json& record) {
  const auto& event = record.at("event").get_ref<const std::string&>();
  if (event != "step" && event != "eval") return;
  // All fields are read before `run` is changed, so that a damaged record has no effect.
  const RunRecord::Evaluation score{
      count_in(record, "step"), number_in(record, "loss"), number_in(record, "accuracy"),
      perplexity_in(record),    figures_in(record),        parts_in(record)};
  const std::optional<double> throughput = number_in(record, "samples_per_second");
  const std::optional<double> token_throughput = number_in(record, "tokens_per_second");
  const std::optional<double> gradient_norm = number_in(record, "gradient_norm");
  const std::optional<double> rate = number_in(record, "lr");
  const std::optional<double> staleness = number_in(record, "staleness");
  const std::int64_t rank = staleness ? count_in(record, "rank") : 0;
  const std::string split = record.value("split", "");
  run.epoch = std::max(run.epoch, count_in(record, "epoch"));
  run.steps = std::max(run.steps, score.step);

  const auto add = [&](Curve& curve, const std::optional<double>& value) {
    if (value) curve.add(score.step, *value);
  };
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
    for (const auto& [metric, value] : score.figures)
      run.test_figures[metric].add(score.step, value);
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
  run.launches.push_back({count_in(record, "step"), count_in(record, "time"),
                          count_in(record, "restart"), record.at("device").get<std::string>(),
                          record.at("hosts").get<std::vector<std::string>>()});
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

bool holds_run(const Path& folder) {
  return path_exists(folder / "run.json") || path_exists(folder / "metrics.jsonl");
}

RunRecord read_run(const Path& folder) {
  RunRecord run{.name = folder.string()};
  read_record(folder / "run.json", [&](const json& record) {
    run.model = record.at("model").get<std::string>();
    run.settings = texts_of(record.at("settings"));
  });
  read_lines(folder / "history.jsonl", [&](const json& record) { add_history(run, record); });
  read_lines(folder / "metrics.jsonl", [&](const json& record) { add_metrics(run, record); });
  read_record(folder / "confusion.json", [&](const json& record) { add_confusion(run, record); });
  return run;
}

}  // namespace halay::report
