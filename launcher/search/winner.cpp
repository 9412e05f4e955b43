#include "launcher/search/winner.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "halay/models/catalog.h"
#include "launcher/settings/config_file.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

namespace fs = std::filesystem;

std::string config_of(Flags config, const Flags& base) {
  for (const Setting& setting : all_settings()) {
    const std::string& name = setting.flag.name;
    if (setting.search_role() != InSearch::kChoosesData || !base.has(name)) continue;
    config.values[name] = base.values.at(name);
    if (setting.is_input_path)
      config.values[name] = fs::absolute(base.required_text(name)).string();
  }
  if (const std::string model = config.required_text("model"); models::find(model) == nullptr)
    config.values["model"] = fs::absolute(model).string();
  return config_text(config);
}

std::string text_in(const Path& path) { return fs::exists(path) ? read_file(path, 1 << 20) : ""; }

void set_refit_aside(const Path& folder, const nlohmann::json& earlier) {
  const bool has_number = earlier.contains("trial") && earlier["trial"].is_number_integer();
  const std::string name = has_number ? "refit-trial-" + earlier["trial"].dump() : "refit-earlier";
  Path kept = folder / name;
  for (int copy = 2; fs::exists(kept); ++copy) kept = folder / fmt::format("{}-{}", name, copy);
  fs::rename(folder / "refit", kept);
  log::info("the winner has changed, so the earlier one's refit is now " + kept.string());
}

void copy_weights(const Path& from, const Path& to) {
  AtomicFile copy(to);
  File source = File::open_to_read(from);
  std::vector<std::byte> block(1 << 20);
  while (const std::size_t bytes = source.read(block))
    copy.content().write(std::span(block).first(bytes));
  copy.commit();
}

}  // namespace

void write_best_files(const Path& folder, const nlohmann::ordered_json& record, const Path& run,
                      const Flags& trial, const Flags& base) {
  const std::string config = config_of(trial, base);
  const nlohmann::json earlier = parse_json(text_in(folder / "best.json"));
  // Format 1 numbered its trials anew in each launch, so its scores tell them apart.
  const bool is_same_trial =
      earlier.is_object() &&
      earlier.value("folds", nlohmann::json()) == nlohmann::json(record["folds"]) &&
      earlier.value("trial", nlohmann::json()) == nlohmann::json(record["trial"]);
  const bool has_changed = !is_same_trial && text_in(folder / "best.toml") != config;
  if (has_changed && fs::exists(folder / "refit")) set_refit_aside(folder, earlier);
  if (fs::exists(run / run_files::kWeights)) {
    copy_weights(run / run_files::kWeights, folder / run_files::kBestWeights);
  } else if (has_changed && fs::remove(folder / run_files::kBestWeights)) {
    log::warning(
        "the winner has changed to a trial whose weights were not kept; --refit trains it");
  }
  replace_file(folder / "best.json", json_text(record, 2) + '\n');
  replace_file(folder / "best.toml", config);
}

}  // namespace halay::search
