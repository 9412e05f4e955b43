#pragma once

#include "halay/data/sampler.h"
#include "halay/graph/model.h"
#include "halay/models/definition.h"
#include "halay/optim/distributed_optimizer.h"
#include "halay/optim/rate_schedule.h"
#include "launcher/cli/flags.h"
#include "models/augmentation_choice.h"

namespace halay::cli {

/// All that decides a run's result, with every default filled in. It is saved with the run, under
/// the flags' names, and a resume keeps it.
class RunSettings {
 public:
  /// For a new run: flags first, then the recipe.
  static RunSettings resolve(const Flags& flags, const models::Definition& model, int ranks);

  /// For a resume. Throws an InputError that names any flag that would change the result.
  static RunSettings resume(const std::string& saved_json, const Flags& flags,
                            const models::Definition& model);

  /// Records the training data's fingerprint. Throws InputError if the run began on other data.
  void bind_data(const std::string& fingerprint);

  /// Throws InputError if a resume has changed --accumulate.
  void require_same_passes() const;

  /// `model` with this run's --set.
  models::Definition applied_to(const models::Definition& model) const;
  /// How the data is read for `model`.
  DataOptions reading(const models::Definition& model) const;

  const Flags& values() const { return values_; }
  std::string to_json() const;
  /// For the log: "global batch 200, rmsprop at rate 0.002".
  std::string summary() const;

  ModelOptions model_options() const;
  SamplerOptions sampler_options() const;
  models::AugmentationChoice augmentation() const;
  Optimizer optimizer() const;
  DistributedOptions distributed_options() const;
  RateSchedule schedule(std::int64_t total_steps) const;

 private:
  template <class T>
  const T& at(const std::string& name) const {
    return std::get<T>(values_.values.at(name));
  }

  Flags values_;
  std::optional<FlagValue> earlier_passes_;
};

}  // namespace halay::cli
