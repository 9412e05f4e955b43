#pragma once

#include <optional>

#include "core/data/safetensors.h"
#include "halay/context.h"
#include "halay/data/loader.h"
#include "halay/optim/distributed_optimizer.h"
#include "launcher/cli/run_settings.h"

namespace halay::cli {

/// What --metric chooses, or its default. Throws InputError if the model has no such metric.
Metric metric_for(const Flags& flags, const models::Definition& model);

/// A model with its optimizer and its batches, as flags and settings ask for them.
class Learner {
 public:
  struct Order {
    const models::Definition& definition;
    const RunSettings& settings;
    /// For what may change within a run: its length and the compression.
    const Flags& flags;
    const DataSplits& data;
  };

  /// `job` gives the device. `split`, which may be null, and `group` outlive it. Collective.
  Learner(const Order& order, const Context& job, Communicator& group,
          const Split* split = nullptr);

  /// Gives all ranks rank 0's weights, which `init`, read from `path`, sets if there is one.
  void start(TensorFile init, const std::optional<std::string>& path);

  Model& model() { return *model_; }
  DistributedOptimizer& optimizer() { return *optimizer_; }
  Loader& loader() { return *loader_; }
  const RateSchedule& schedule() const { return schedule_; }

 private:
  Communicator& group_;
  RateSchedule schedule_;
  // Each of these uses the ones above it.
  std::optional<Model> model_;
  std::optional<DistributedOptimizer> optimizer_;
  std::optional<Loader> loader_;
};

/// Where --epochs, --steps or the recipe end a run.
std::int64_t last_step_of(const Flags& flags, const models::Recipe& recipe,
                          std::int64_t steps_per_epoch);

}  // namespace halay::cli
