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

Json fields_of(const Score& score) {
  Json fields{{"loss", score.loss()},
              {"accuracy", accuracy_of(score)},
              {"correct", score.traits.has_accuracy ? Json(score.correct) : Json()},
              {"samples", score.samples}};
  if (score.targets != score.samples) fields["targets"] = score.targets;
  if (score.traits.has_perplexity) fields["perplexity"] = perplexity_of(score);
  return fields;
}

/// Returns the size of the file up to its last whole line of `step` or earlier.
std::uintmax_t bytes_through(const Path& path, std::int64_t step) {
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t position = 0;
  std::uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    position += line.size() + 1;
    const nlohmann::json record = parse_json(line);
    if (record.is_object() && record.contains("step") && record["step"] <= step) kept = position;
  }
  return kept;
}

}  // namespace

double perplexity_of(const Score& score) { return std::exp(score.loss()); }

std::string perplexity_text(const Score& score) {
  const double value = perplexity_of(score);
  return value < 1e7 ? fmt::format("perplexity {:.1f}", value)
                     : fmt::format("perplexity {:.1e}", value);
}

std::vector<std::pair<const char*, double>> optional_figures(const StepReport& report) {
  const Score& score = report.score;
  std::vector<std::pair<const char*, double>> figures;
  if (score.traits.has_perplexity) figures.emplace_back("perplexity", perplexity_of(score));
  if (score.gradient_norm > 0) figures.emplace_back("gradient_norm", score.gradient_norm);
  if (score.tokens > 0) figures.emplace_back("tokens_per_second", report.tokens_per_second());
  return figures;
}

std::string to_json(const StepReport& report) {
  Json record{{"event", "step"},
              {"step", report.step},
              {"epoch", report.epoch},
              {"loss", report.score.loss()},
              {"accuracy", accuracy_of(report.score)},
              {"lr", report.learning_rate},
              {"samples_per_second", report.samples_per_second()}};
  for (const auto& [name, value] : optional_figures(report)) record[name] = value;
  return record.dump();
}

std::string to_json(const EvalReport& report) {
  Json record{
      {"event", "eval"}, {"step", report.step}, {"epoch", report.epoch}, {"split", report.split}};
  if (report.is_of_best) record["weights"] = "best";
  record.update(fields_of(report.score));
  return record.dump();
}

std::string to_json(const Score& score) { return fields_of(score).dump(); }

std::string to_text(const Score& score) {
  if (!score.traits.has_accuracy)
    return fmt::format("loss {:.6g} ({} over {})", score.loss(), score.traits.name, score.targets);
  const std::string perplexity = score.traits.has_perplexity ? ", " + perplexity_text(score) : "";
  return fmt::format("loss {:.4f}{}, accuracy {:.4f} ({} of {})", score.loss(), perplexity,
                     score.accuracy(), score.correct, score.targets);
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

LineFile::LineFile(const Path& path, std::int64_t step) : file_(File::open_to_append(path)) {
  if (std::filesystem::is_regular_file(path)) {
    std::filesystem::resize_file(path, bytes_through(path, step));
  }
}

}  // namespace halay
