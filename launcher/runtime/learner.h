#pragma once

#include <optional>

#include "core/io/safetensors.h"
#include "halay/context.h"
#include "halay/data/loader.h"
#include "halay/parallel/distributed_optimizer.h"
#include "launcher/settings/run_settings.h"

namespace halay {

/// What --metric chooses, or its default. Throws InputError if the model has no such metric.
Metric metric_for(const Flags& flags, const models::Definition& model, const Schema& schema);

/// What --init gives.
struct InitialWeights {
  /// Empty for none.
  Path path;
  /// On rank 0.
  TensorFile file;
  std::optional<Schema> schema;
};

/// Has the data read as suits `init`, whose head has so many `outputs`.
void follow(const InitialWeights& init, std::int64_t outputs, DataOptions& options);

/// A model with its optimizer and its batches, as the settings ask for them.
class Learner {
 public:
  struct Order {
    const models::Definition& definition;
    const RunSettings& settings;
    const DataSplits& data;
    /// Whether the images are known to keep their class in a mirror.
    bool can_mirror = false;
  };

  /// `job` gives the device. `split`, which may be null, and `group` outlive it. Collective.
  Learner(const Order& order, const Context& job, Communicator& group,
          const Split* split = nullptr);

  /// Gives all ranks rank 0's weights, which `init` sets if there is one.
  void start(InitialWeights init);

  /// With the defaults that depend on the data and the run's length.
  const RunSettings& settings() const { return settings_; }
  Model& model() { return *model_; }
  DistributedOptimizer& optimizer() { return *optimizer_; }
  Loader& loader() { return *loader_; }
  const RateSchedule& schedule() const { return schedule_; }

 private:
  Communicator& group_;
  RunSettings settings_;
  Schema schema_;
  RateSchedule schedule_;
  // Each of these uses the ones above it.
  std::optional<Model> model_;
  std::optional<DistributedOptimizer> optimizer_;
  std::optional<Loader> loader_;
};

}  // namespace halay
