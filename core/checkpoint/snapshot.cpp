#include "core/checkpoint/snapshot.h"

#include <charconv>

#include "core/base/log.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "core/graph/model_impl.h"
#include "core/io/atomic_file.h"
#include "core/parallel/strategy.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

constexpr const char* kFormatVersion = "2";
constexpr const char* kFormatKey = "halay.format";
constexpr const char* kStepKey = "halay.step";
constexpr const char* kOptimizerKey = "halay.optimizer";
constexpr std::string_view kNamePrefix = "step-";

Path folder_of(const Path& run) { return run / run_files::kCheckpoints; }

std::string name_for(std::int64_t step) {
  return fmt::format("{}{}.safetensors", kNamePrefix, step);
}

/// Returns the number that `text` starts with, or -1.
std::int64_t leading_number(std::string_view text) {
  std::int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Returns the checkpoints by their step, newest first.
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

/// Returns the arenas that a checkpoint holds once, beside the weights. Of state that differs
/// between ranks it holds rank 0's, which a resume on another rank count gives to all.
std::vector<StateArena> optimizer_state(const DistributedOptimizer& optimizer) {
  std::vector<StateArena> arenas = optimizer.strategy().state();
  std::erase_if(arenas, [](const StateArena& arena) { return arena.name.empty(); });
  return arenas;
}

std::vector<StateArena> per_rank_state(const DistributedOptimizer& optimizer) {
  std::vector<StateArena> arenas = optimizer.strategy().state();
  std::erase_if(arenas,
                [](const StateArena& arena) { return arena.scope != StateArena::Scope::kPerRank; });
  return arenas;
}

/// Gives rank 0 its weights and state. The checkpoint then has the weights as the model holds them.
void apply(Checkpoint& checkpoint, Model& model, DistributedOptimizer& optimizer) {
  const auto require = [&](std::string_view what, const std::string& saved,
                           const std::string& own) {
    if (saved == own) return;
    reject_file(checkpoint.path, fmt::format("was written with {} {}, not {}", what, saved, own));
  };
  require("model", model_name_in(checkpoint.content), model.graph().name());
  require("optimizer", checkpoint.content.metadata[kOptimizerKey], optimizer.name());
  try {
    for (const auto& [name, arena, scope] : optimizer_state(optimizer))
      layout_of(model).write(model.device(), arena, checkpoint.content.tensors, prefix_of(name));
  } catch (const InputError& error) {
    reject_file(checkpoint.path, error.what());
  }
  NamedTensors weights = import_weights(model, checkpoint.content, checkpoint.path);
  weights.merge(checkpoint.content.tensors);
  checkpoint.content.tensors = std::move(weights);
  optimizer.set_steps(checkpoint.step);
}

/// Returns whether the checkpoint holds per-rank state for exactly this many ranks.
bool has_state_of(const Checkpoint& checkpoint, int ranks) {
  const auto has_rank = [&](int rank) {
    const std::string prefix = prefix_of("", rank);
    const auto first = checkpoint.content.tensors.lower_bound(prefix);
    return first != checkpoint.content.tensors.end() && first->first.starts_with(prefix);
  };
  return has_rank(ranks - 1) && !has_rank(ranks);
}

}  // namespace

Path checkpoint_path(const Path& run, std::int64_t step) { return folder_of(run) / name_for(step); }

bool has_checkpoint(const Path& run, std::int64_t step) {
  return list_checkpoints(run).contains(step);
}

void prune_checkpoints(const Path& run, std::int64_t newest_step, std::int64_t keep) {
  std::error_code ignored;
  for (const auto& [step, path] : list_checkpoints(run)) {
    if (step < newest_step && --keep <= 0) std::filesystem::remove(path, ignored);
  }
  remove_partial_files(run);
  remove_partial_files(folder_of(run));
}

ShardedTensors sharded_state(const Model& model, const DistributedOptimizer& optimizer, int ranks) {
  ShardedTensors sharded(model);
  sharded.add_spread("", parameters_of(model).weights());
  for (const auto& [name, arena, scope] : optimizer_state(optimizer))
    sharded.add_spread(prefix_of(name), arena);
  for (const auto& [name, arena, scope] : per_rank_state(optimizer)) {
    for (int rank = 0; rank < ranks; ++rank)
      sharded.add_of_rank(rank, prefix_of(name, rank), arena);
  }
  return sharded;
}

Snapshot::Snapshot(const Model& model, const DistributedOptimizer& optimizer,
                   CheckpointOptions options)
    : file_(view_weights(model)),
      weights_metadata_(file_.metadata),
      step_(optimizer.steps()),
      options_(std::move(options)) {
  for (const auto& [name, arena, scope] : optimizer_state(optimizer))
    file_.tensors.merge(layout_of(model).view(model.device(), arena, prefix_of(name)));
  file_.metadata.insert({{kFormatKey, kFormatVersion},
                         {kStepKey, std::to_string(step_)},
                         {kOptimizerKey, optimizer.name()},
                         {kSettingsKey, options_.settings}});
  file_.metadata.merge(options_.notes);
}

Snapshot::Snapshot(const Model& model, const DistributedOptimizer& optimizer,
                   CheckpointOptions options, const WholeStep& whole)
    : Snapshot(model, optimizer, std::move(options)) {
  step_ = whole.step;
  file_.metadata[kStepKey] = std::to_string(step_);
  for (const WholeStep::Arena& arena : whole.arenas) {
    const std::string prefix = arena.name.empty() ? "" : prefix_of(arena.name);
    for (const Parameter& parameter :
         layout_of(model).parameters_in({BufferView(), nullptr, arena.elements})) {
      const auto fetch = [&](Range rows) {
        const Range elements = parameter.elements_of(rows);
        std::vector<float> values(elements.size());
        arena.read(elements, values);
        return parameter.in_pytorch_layout(std::move(values));
      };
      file_.tensors[prefix + parameter.name] = {.shape = parameter.spec.shape, .fetch = fetch};
    }
  }
}

std::int64_t Snapshot::bytes() const {
  std::int64_t elements = 0;
  for (const auto& [name, tensor] : file_.tensors) elements += element_count(tensor.shape);
  return elements * bytes_per_element(DataType::kFloat32);
}

void Snapshot::copy() { fetch_all(file_.tensors); }

void Snapshot::complete(NamedTensors sharded) {
  refuse_to_save_non_finite(file_.tensors);
  file_.tensors.merge(sharded);
}

TensorFile Snapshot::content(NamedTensors sharded) && {
  complete(std::move(sharded));
  return std::move(file_);
}

void Snapshot::write(const Path& run, NamedTensors sharded) && {
  write_checkpoint(run, std::move(sharded));
  write_weights(run / run_files::kWeights);
  prune_checkpoints(run, step_, options_.keep);
}

void Snapshot::write_checkpoint(const Path& run, NamedTensors sharded) {
  complete(std::move(sharded));
  make_folder(folder_of(run));
  // The best weights come first, since the checkpoint's metadata says that they exist.
  if (options_.is_best) write_weights(run / run_files::kBestWeights);
  write_safetensors(checkpoint_path(run, step_), file_, Integrity::kChecksum);
  std::error_code ignored;
  std::filesystem::remove(run / run_files::kUnsavedMark, ignored);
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
  Checkpoint checkpoint{path, leading_number(content.note(kStepKey))};
  checkpoint.content = std::move(content);
  return checkpoint;
}

std::optional<Checkpoint> read_latest_checkpoint(const Path& run) {
  std::vector<std::string> damage;
  for (const auto& [step, path] : list_checkpoints(run)) {
    TensorFile content;
    try {
      content = open_safetensors(path, Integrity::kChecksum);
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
  if (!per_rank_state(optimizer).empty() &&
      broadcast_text(group, has_state_of(saved, group.size()) ? "yes" : "").empty()) {
    const bool has_own_weights = per_rank_state(optimizer).front().name.empty();
    return log::warning(has_own_weights
                            ? "the rank count has changed, so all ranks go on from the mean "
                              "weights and rank 0's optimizer state"
                            : "a rank was lost or added, so all go on from one optimizer state");
  }
  sharded_state(model, optimizer, group.size()).scatter(group, saved.content.tensors);
}

}  // namespace halay
