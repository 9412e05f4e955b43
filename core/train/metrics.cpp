#include "core/train/metrics.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/json.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

/// Returns null if the loss has no accuracy.
Json accuracy_of(const Score& score) {
  return score.traits.has_accuracy ? Json(score.accuracy()) : Json();
}

void add_figures(const Figures& figures, Json& fields) {
  for (const auto& [metric, value] : figures) fields[key_of(metric)] = value;
}

/// Returns a text such as ", F1 0.8812, AUC 0.9870", of those `metrics` that the score has.
std::string figures_text(const Score& score, std::initializer_list<Metric> metrics) {
  std::string text;
  for (const Metric metric : metrics) {
    if (score.figures.contains(metric))
      text += fmt::format(", {} {:#.4g}", title_of(metric), score.by(metric));
  }
  return text;
}

Json fields_of(const Score& score) {
  Json fields{{"loss", score.loss()},
              {"accuracy", accuracy_of(score)},
              {"correct", score.traits.has_accuracy ? Json(score.correct) : Json()},
              {"samples", score.samples}};
  if (score.targets != score.samples) fields["targets"] = score.targets;
  if (score.traits.has_perplexity) fields["perplexity"] = perplexity_of(score);
  add_figures(score.figures, fields);
  // With more parts, a run's records would outgrow what a report can read.
  constexpr std::size_t kMostParts = 10'000;
  for (std::size_t index = 0; index < score.parts.size() && score.parts.size() <= kMostParts;
       ++index) {
    const PartScore& part = score.parts[index];
    Json entry{{"name", part.name}, {"support", part.support}};
    add_figures(part.figures, entry);
    fields[score.traits.has_accuracy ? "classes" : "outputs"].push_back(std::move(entry));
  }
  return fields;
}

}  // namespace

std::optional<Metric> metric_named(std::string_view name) {
  const auto* found = std::find(kMetricNames.begin(), kMetricNames.end(), name);
  return found == kMetricNames.end()
             ? std::nullopt
             : std::optional(static_cast<Metric>(found - kMetricNames.begin()));
}

std::string key_of(Metric metric) {
  std::string key = name_of(metric);
  std::replace(key.begin(), key.end(), '-', '_');
  return key;
}

const char* title_of(Metric metric) {
  constexpr std::array kTitles{
      "loss", "accuracy", "balanced accuracy", "precision", "recall", "F1", "IoU", "AUC",
      "MAE",  "R2"};
  return kTitles.at(static_cast<std::size_t>(metric));
}

double perplexity_of(const Score& score) { return std::exp(score.loss()); }

std::string perplexity_text(const Score& score) {
  const double value = perplexity_of(score);
  return value < 1e7 ? fmt::format("perplexity {:.1f}", value)
                     : fmt::format("perplexity {:.1e}", value);
}

Json record_of(const StepReport& report) {
  const Score& score = report.score;
  Json record{{"event", "step"},
              {"step", report.step},
              {"epoch", report.epoch},
              {"loss", score.loss()},
              {"accuracy", accuracy_of(score)},
              {"lr", report.learning_rate},
              {"samples_per_second", report.samples_per_second()}};
  if (score.traits.has_perplexity) record["perplexity"] = perplexity_of(score);
  if (score.gradient_norm > 0) record["gradient_norm"] = score.gradient_norm;
  if (score.tokens > 0) record["tokens_per_second"] = report.tokens_per_second();
  if (const std::optional<CommitReport>& commit = report.commit) {
    record.update(
        Json{{"rank", commit->rank}, {"commit", commit->number}, {"staleness", commit->staleness}});
  }
  return record;
}

Json record_of(const EvalReport& report) {
  Json record{
      {"event", "eval"}, {"step", report.step}, {"epoch", report.epoch}, {"split", report.split}};
  if (report.is_of_best) record["weights"] = "best";
  record.update(fields_of(report.score));
  return record;
}

std::string to_json(const EvalReport& report) { return json_text(record_of(report)); }

std::string to_json(const Score& score) { return json_text(fields_of(score)); }

std::string to_text(const Score& score) {
  if (!score.traits.has_accuracy)
    return fmt::format("loss {:.6g} ({} over {}){}", score.loss(), score.traits.name, score.targets,
                       figures_text(score, {Metric::kMae, Metric::kR2}));
  const std::string perplexity = score.traits.has_perplexity ? ", " + perplexity_text(score) : "";
  return fmt::format(
      "loss {:.4f}{}, accuracy {:.4f} ({} of {}){}", score.loss(), perplexity, score.accuracy(),
      score.correct, score.targets,
      figures_text(score, {Metric::kBalancedAccuracy,
                           score.targets > score.samples * std::ssize(score.parts) ? Metric::kIou
                                                                                   : Metric::kF1,
                           Metric::kAuc}));
}

std::vector<std::string> table_of_parts(const Score& score) {
  constexpr std::size_t kMostLines = 20;
  if (score.parts.size() < 2) return {};
  std::vector<PartScore> parts = score.parts;
  const Metric telling = score.traits.has_accuracy ? Metric::kF1 : Metric::kR2;
  std::string heading = score.traits.has_accuracy ? "class" : "target";
  if (parts.size() > kMostLines) {
    std::stable_sort(parts.begin(), parts.end(),
                     [&](const PartScore& left, const PartScore& right) {
                       return left.figures.at(telling) < right.figures.at(telling);
                     });
    parts.resize(kMostLines / 2);
    heading = fmt::format("the worst {} of {}", parts.size(), score.parts.size());
  }
  std::size_t width = heading.size();
  for (const PartScore& part : parts) width = std::max(width, part.name.size());
  std::vector<std::string> lines{fmt::format("  {:<{}}  {:>9}", heading, width, "support")};
  for (const PartScore& part : parts)
    lines.push_back(fmt::format("  {:<{}}  {:>9}", part.name, width, part.support));
  for (const Metric metric : {Metric::kPrecision, Metric::kRecall, Metric::kF1, Metric::kIou,
                              Metric::kAuc, Metric::kMae, Metric::kR2}) {
    if (!score.figures.contains(metric)) continue;
    lines[0] += fmt::format("  {:>9}", title_of(metric));
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const Figures& figures = parts[index].figures;
      lines[index + 1] += fmt::format(
          "  {:>9}", figures.contains(metric) ? fmt::format("{:#.4g}", figures.at(metric)) : "");
    }
  }
  return lines;
}

std::string to_text(const EvalReport& report) {
  return fmt::format("{} {}{}", report.split, to_text(report.score),
                     report.is_of_best ? ", of best.safetensors" : "");
}

bool ends_with_test_score(const Path& metrics) {
  std::ifstream file(metrics, std::ios::binary);
  std::string last;
  for (std::string line; std::getline(file, line) && !file.eof();) last = std::move(line);
  const nlohmann::json record = parse_json(last);
  return record.is_object() && record.contains("split") && record["split"] == "test";
}

std::optional<RecordPlace> RecordPlace::of(const nlohmann::json& record) {
  if (!record.is_object() || !record.contains("step") || !record["step"].is_number_integer())
    return std::nullopt;
  return RecordPlace{record["step"], record.contains("event") && record["event"] == "eval"};
}

LineFile::LineFile(const Path& path, RecordPlace last) : file_(File::open_to_append(path)) {
  if (!std::filesystem::is_regular_file(path)) return;
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t position = 0;
  std::uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    position += line.size() + 1;
    const std::optional<RecordPlace> place = RecordPlace::of(parse_json(line));
    if (!place || *place > last) continue;
    kept = position;
    last_kept_ = *place;
  }
  std::filesystem::resize_file(path, kept);
}

}  // namespace halay
