#include "core/train/metrics.h"

#include <nlohmann/json.hpp>

#include <fstream>

#include "core/base/text.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

Json fields_of(const Score& score) {
  return {{"loss", score.loss()},
          {"accuracy", score.accuracy()},
          {"correct", score.correct},
          {"samples", score.samples}};
}

/// The size of the file up to its last whole line of `step` or earlier.
std::uintmax_t bytes_through(const Path& path, std::int64_t step) {
  std::ifstream file(path, std::ios::binary);
  std::uintmax_t position = 0;
  std::uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    position += line.size() + 1;
    const Json record = Json::parse(line, nullptr, false);
    if (record.is_object() && record.contains("step") && record["step"] <= step) kept = position;
  }
  return kept;
}

}  // namespace

std::string to_json(const StepReport& report) {
  return Json{{"event", "step"},
              {"step", report.step},
              {"epoch", report.epoch},
              {"loss", report.score.loss()},
              {"accuracy", report.score.accuracy()},
              {"lr", report.learning_rate},
              {"samples_per_second", report.samples_per_second()}}
      .dump();
}

std::string to_json(const EvalReport& report) {
  Json record{{"event", "eval"}, {"step", report.step}, {"epoch", report.epoch}};
  record.update(fields_of(report.score));
  return record.dump();
}

std::string to_json(const Score& score) { return fields_of(score).dump(); }

std::string to_text(const Score& score) {
  return fmt::format("loss {:.4f}, accuracy {:.4f} ({} of {})", score.loss(), score.accuracy(),
                     score.correct, score.samples);
}

MetricsFile::MetricsFile(const Path& path, std::int64_t step) : file_(File::open_to_append(path)) {
  if (std::filesystem::is_regular_file(path)) {
    std::filesystem::resize_file(path, bytes_through(path, step));
  }
}

}  // namespace halay
