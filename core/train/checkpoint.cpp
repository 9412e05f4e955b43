#include "core/train/checkpoint.h"

#include <charconv>

#include "core/base/errors.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/agreement.h"
#include "core/train/replicas.h"
#include "core/train/weights.h"

namespace halay {
namespace {

constexpr const char* kFormatVersion = "1";
constexpr const char* kFormatKey = "halay.format";
constexpr const char* kStepKey = "halay.step";
constexpr const char* kOptimizerKey = "halay.optimizer";
constexpr const char* kSettingsKey = "halay.settings";
constexpr std::string_view kNamePrefix = "step-";

Path folder_of(const Path& run) { return run / "checkpoints"; }

std::string name_for(std::int64_t step) {
  return fmt::format("{}{}.safetensors", kNamePrefix, step);
}

/// The number that `text` starts with, or -1.
std::int64_t leading_number(std::string_view text) {
  std::int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// By step, newest first. With a `suffix`, the files that have it after a checkpoint's name.
std::map<std::int64_t, Path, std::greater<>> list_checkpoints(const Path& run,
                                                              std::string_view suffix = "") {
  std::map<std::int64_t, Path, std::greater<>> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(run), error)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kNamePrefix)) continue;
    const std::int64_t step = leading_number(std::string_view(name).substr(kNamePrefix.size()));
    if (name == name_for(step).append(suffix)) found.emplace(step, entry.path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    reject_file(folder_of(run), "cannot list: " + error.message());
  }
  return found;
}

/// Also clears away what killed saves have left.
void prune(const Path& run, std::int64_t newest_step, std::int64_t keep) {
  std::error_code ignored;
  for (const auto& [step, path] : list_checkpoints(run)) {
    if (step < newest_step && --keep <= 0) std::filesystem::remove(path, ignored);
  }
  for (const auto& [step, path] : list_checkpoints(run, AtomicFile::kPartialSuffix)) {
    std::filesystem::remove(path, ignored);
  }
}

void apply(Checkpoint checkpoint, Model& model, DistributedOptimizer& optimizer) {
  const auto require = [&](std::string_view what, const std::string& saved,
                           const std::string& own) {
    if (saved == own) return;
    reject_file(checkpoint.path, fmt::format("was written with {} {}, not {}", what, saved, own));
  };
  require("model", model_name_in(checkpoint.content), model.graph().name());
  require("optimizer", checkpoint.content.metadata[kOptimizerKey], optimizer.name());
  try {
    optimizer.load_state(checkpoint.content.tensors, kOptimizerPrefix, checkpoint.step);
  } catch (const InputError& error) {
    reject_file(checkpoint.path, error.what());
  }
  import_weights(model, std::move(checkpoint.content), checkpoint.path);
}

}  // namespace

Path weights_path(const Path& run) { return run / "model.safetensors"; }

Snapshot::Snapshot(const Model& model, const DistributedOptimizer& optimizer,
                   CheckpointOptions options)
    : weights_(export_weights(model)),
      state_(optimizer.state(kOptimizerPrefix)),
      step_(optimizer.steps()),
      optimizer_(optimizer.name()),
      options_(std::move(options)) {}

void Snapshot::write(const Path& run) && {
  refuse_to_save_non_finite(state_);
  TensorFile file{std::move(weights_.tensors), weights_.metadata};
  file.tensors.merge(state_);
  file.metadata.insert({{kFormatKey, kFormatVersion},
                        {kStepKey, std::to_string(step_)},
                        {kOptimizerKey, optimizer_},
                        {kSettingsKey, options_.settings}});
  make_folder(folder_of(run));
  write_safetensors(folder_of(run) / name_for(step_), file, Seal::kChecksum);

  drop_optimizer_state(file.tensors);
  file.metadata = weights_.metadata;
  write_safetensors(weights_path(run), file);
  prune(run, step_, options_.keep);
}

void save_checkpoint(const Path& run, const Model& model, const DistributedOptimizer& optimizer,
                     Communicator& group, const CheckpointOptions& options) {
  // On a GPU, this is where a step that was not finite comes to light.
  if (optimizer.has_score()) optimizer.score();
  require_identical_replicas(model, group, optimizer.steps());
  run_on_root(group, [&] { Snapshot(model, optimizer, options).write(run); });
}

std::optional<Checkpoint> read_latest_checkpoint(const Path& run) {
  std::vector<std::string> damage;
  for (const auto& [step, path] : list_checkpoints(run)) {
    Checkpoint checkpoint{.path = path};
    try {
      checkpoint.content = read_safetensors(path, Seal::kChecksum);
    } catch (const InputError& error) {
      damage.emplace_back(error.what());
      continue;
    }
    Metadata& metadata = checkpoint.content.metadata;
    if (metadata[kFormatKey] != kFormatVersion) {
      reject_file(path, fmt::format("has checkpoint format {}, but this halay reads format {}",
                                    metadata[kFormatKey], kFormatVersion));
    }
    checkpoint.step = leading_number(metadata[kStepKey]);
    checkpoint.settings = metadata[kSettingsKey];
    for (const std::string& cause : damage) log::warning(cause + "; using an older checkpoint");
    return checkpoint;
  }
  if (!damage.empty()) throw InputError(damage.front() + "; no whole checkpoint is left");
  return std::nullopt;
}

void restore_checkpoint(std::optional<Checkpoint> checkpoint, Model& model,
                        DistributedOptimizer& optimizer, Communicator& group) {
  run_on_root(group, [&] { apply(std::move(checkpoint).value(), model, optimizer); });
  broadcast_parameters(model, group);
  optimizer.broadcast_state();
}

bool load_checkpoint(const Path& run, Model& model, DistributedOptimizer& optimizer,
                     Communicator& group) {
  std::optional<Checkpoint> checkpoint;
  run_on_root(group, [&] { checkpoint = read_latest_checkpoint(run); });
  if (broadcast_text(group, checkpoint ? "found" : "").empty()) return false;
  restore_checkpoint(std::move(checkpoint), model, optimizer, group);
  return true;
}

}  // namespace halay
