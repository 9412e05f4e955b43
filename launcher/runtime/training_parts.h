#pragma once

#include <optional>

#include "halay/context.h"
#include "halay/data/loader.h"
#include "halay/train/trainer.h"
#include "launcher/runtime/saved_model.h"
#include "launcher/runtime/sharding_choice.h"
#include "launcher/settings/run_settings.h"

namespace halay {

/// Changes `options` so that the data is read as it was for the starting weights `init`, whose last
/// layer has `outputs`.
void read_as_for(const SavedWeights& init, std::int64_t outputs, DataOptions& options);

/// Returns how much of a host's memory decoded images may take.
std::int64_t cache_limit_bytes(const Flags& flags, const Schema& schema, std::int64_t free_bytes);

/// The model, the optimizer, the loader and the options that a Trainer needs, as the settings ask
/// for them.
class TrainingParts {
 public:
  struct Inputs {
    const models::Definition& definition;
    const RunSettings& settings;
    const DataSplits& data;
    /// Whether the images are known to keep their class in a mirror.
    bool can_mirror = false;
  };

  /// `job` gives the device. The definition and `group` outlive this object, and so does `split`
  /// unless it is null. Collective.
  TrainingParts(const Inputs& inputs, const Context& job, Communicator& group,
                const Split* split = nullptr);

  /// Gives all ranks the starting weights, if `init` has a file. Collective.
  void load_initial_weights(SavedWeights init);

  /// These settings include the defaults that depend on the data and on the run's length.
  const RunSettings& settings() const { return settings_; }
  Model& model() { return *model_; }
  DistributedOptimizer& optimizer() { return *optimizer_; }
  Loader& loader() { return *loader_; }
  const TrainOptions& options() const { return options_; }
  const std::string& sharding_summary() const { return sharding_.summary; }
  /// Returns the host memory that will be free while training runs. Pages that the first step has
  /// yet to touch are not among it.
  std::int64_t spare_memory_bytes() const;

 private:
  Communicator& group_;
  RunSettings settings_;
  Schema schema_;
  const models::Definition& definition_;
  TrainOptions options_;
  ShardingChoice sharding_;

  // Keep this order: each member refers to earlier ones, so it must be destroyed before them.
  std::optional<Model> model_;
  std::optional<DistributedOptimizer> optimizer_;
  std::optional<Loader> loader_;
};

}  // namespace halay
