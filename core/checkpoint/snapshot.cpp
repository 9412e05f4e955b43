#include "core/checkpoint/snapshot.h"

#include <charconv>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/io/atomic_file.h"
#include "core/io/folder_lock.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

constexpr const char* kFormatVersion = "2";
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

/// By step, newest first.
std::map<std::int64_t, Path, std::greater<>> list_checkpoints(const Path& run) {
  std::map<std::int64_t, Path, std::greater<>> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(run), error)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kNamePrefix)) continue;
    const std::int64_t step = leading_number(std::string_view(name).substr(kNamePrefix.size()));
    if (name == name_for(step)) found.emplace(step, entry.path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    reject_file(folder_of(run), "cannot list: " + error.message());
  }
  return found;
}

std::string prefix_of(const std::string& state) { return kOptimizerPrefix + state + '.'; }

std::string prefix_of(const std::string& state, int rank) {
  return fmt::format("{}rank{}/{}{}", kOptimizerPrefix, rank, state, state.empty() ? "" : ".");
}

/// Rank 0's own part.
void apply(Checkpoint& checkpoint, Model& model, DistributedOptimizer& optimizer) {
  const auto require = [&](std::string_view what, const std::string& saved,
                           const std::string& own) {
    if (saved == own) return;
    reject_file(checkpoint.path, fmt::format("was written with {} {}, not {}", what, saved, own));
  };
  require("model", model_name_in(checkpoint.content), model.graph().name());
  require("optimizer", checkpoint.content.metadata[kOptimizerKey], optimizer.name());
  try {
    for (const auto& [name, arena] : optimizer.state())
      model.layout().write(model.device(), arena, checkpoint.content.tensors, prefix_of(name));
  } catch (const InputError& error) {
    reject_file(checkpoint.path, error.what());
  }
  import_weights(model, checkpoint.content, checkpoint.path);
  optimizer.set_steps(checkpoint.step);
}

/// Whether it holds the own state of exactly so many ranks.
bool has_state_of(const Checkpoint& checkpoint, const Model& model, int ranks) {
  const auto has_rank = [&](int rank) {
    return checkpoint.content.tensors.contains(prefix_of("", rank) +
                                               model.layout().parameters()[0].name);
  };
  return has_rank(ranks - 1) && !has_rank(ranks);
}

}  // namespace

Path weights_path(const Path& run) { return run / "model.safetensors"; }

Path best_weights_path(const Path& run) { return run / "best.safetensors"; }

Path unsaved_mark_path(const Path& run) { return run / ".unsaved"; }

void prune_checkpoints(const Path& run, std::int64_t newest_step, std::int64_t keep) {
  std::error_code ignored;
  for (const auto& [step, path] : list_checkpoints(run)) {
    if (step < newest_step && --keep <= 0) std::filesystem::remove(path, ignored);
  }
  remove_partial_files(run);
  remove_partial_files(folder_of(run));
}

ShardedTensors scattered_state(const Model& model, const DistributedOptimizer& optimizer,
                               Communicator& group) {
  ShardedTensors scattered(model, group);
  scattered.add_split("", model.weights());
  for (const auto& [name, arena] : optimizer.state()) scattered.add_split(prefix_of(name), arena);
  for (const auto& [name, arena] : optimizer.own_state()) {
    for (int rank = 0; rank < group.size(); ++rank)
      scattered.add_of_rank(rank, prefix_of(name, rank), arena);
  }
  return scattered;
}

Snapshot::Snapshot(const Model& model, const DistributedOptimizer& optimizer,
                   CheckpointOptions options, NamedTensors scattered)
    : file_(export_weights(model, scattered)),
      weights_metadata_(file_.metadata),
      step_(optimizer.steps()),
      options_(std::move(options)) {
  file_.tensors.merge(scattered);
  for (const auto& [name, arena] : optimizer.state())
    file_.tensors.merge(model.layout().read(model.device(), arena, prefix_of(name)));
  file_.metadata.insert({{kFormatKey, kFormatVersion},
                         {kStepKey, std::to_string(step_)},
                         {kOptimizerKey, optimizer.name()},
                         {kSettingsKey, options_.settings}});
  file_.metadata.merge(options_.notes);
}

TensorFile Snapshot::content() && {
  refuse_to_save_non_finite(file_.tensors);
  return std::move(file_);
}

void Snapshot::write(const Path& run) && {
  refuse_to_save_non_finite(file_.tensors);
  make_folder(folder_of(run));
  // Before the checkpoint, which says that they are the best.
  if (options_.is_best) write_weights(best_weights_path(run));
  write_safetensors(folder_of(run) / name_for(step_), file_, Seal::kChecksum);
  report_saved(run);
  std::error_code ignored;
  std::filesystem::remove(unsaved_mark_path(run), ignored);
  write_weights(weights_path(run));
  prune_checkpoints(run, step_, options_.keep);
}

void Snapshot::write_weights(const Path& path) {
  TensorFile weights{.metadata = weights_metadata_};
  for (auto next = file_.tensors.begin(); next != file_.tensors.end();) {
    if (const auto entry = next++; !entry->first.starts_with(kOptimizerPrefix))
      weights.tensors.insert(file_.tensors.extract(entry));
  }
  write_safetensors(path, weights);
  file_.tensors.merge(weights.tensors);
}

Checkpoint as_checkpoint(TensorFile content, const Path& path) {
  if (content.note(kFormatKey) != kFormatVersion && content.note(kFormatKey) != "1") {
    reject_file(path, fmt::format("has checkpoint format {}, but this halay reads formats up to {}",
                                  content.note(kFormatKey), kFormatVersion));
  }
  Checkpoint checkpoint{path, leading_number(content.note(kStepKey)), content.note(kSettingsKey)};
  checkpoint.content = std::move(content);
  return checkpoint;
}

std::optional<Checkpoint> read_latest_checkpoint(const Path& run) {
  std::vector<std::string> damage;
  for (const auto& [step, path] : list_checkpoints(run)) {
    TensorFile content;
    try {
      content = open_safetensors(path, Seal::kChecksum);
    } catch (const InputError& error) {
      damage.emplace_back(error.what());
      continue;
    }
    Checkpoint checkpoint = as_checkpoint(std::move(content), path);
    for (const std::string& cause : damage) log::warning(cause + "; using an older checkpoint");
    return checkpoint;
  }
  if (!damage.empty()) throw InputError(damage.front() + "; no whole checkpoint is left");
  return std::nullopt;
}

void restore_checkpoint(std::optional<Checkpoint> checkpoint, Model& model,
                        DistributedOptimizer& optimizer, Communicator& group) {
  Checkpoint saved = std::move(checkpoint).value_or(Checkpoint());
  run_on_root(group, [&] { apply(saved, model, optimizer); });
  broadcast_parameters(model, group);
  optimizer.broadcast_state();
  if (!optimizer.own_state().empty() &&
      broadcast_text(group, has_state_of(saved, model, group.size()) ? "yes" : "").empty()) {
    return log::warning(
        "the rank count has changed, so all ranks go on from the mean weights and rank 0's "
        "optimizer state");
  }
  scattered_state(model, optimizer, group).scatter(saved.content.tensors);
}

}  // namespace halay
