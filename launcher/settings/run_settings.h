#pragma once

#include "halay/data/sampler.h"
#include "halay/graph/model.h"
#include "halay/models/definition.h"
#include "halay/optim/rate_schedule.h"
#include "halay/parallel/distributed_optimizer.h"
#include "launcher/settings/flags.h"
#include "models/augmentation_choice.h"

namespace halay {

/// All that decides a run's result, with every default filled in. It is saved with the run, under
/// the flags' names, and a resume keeps it.
class RunSettings {
 public:
  /// For a new run: flags first, then the weights that it starts from, then the recipe. The trials
  /// of a stored search take the defaults of its `format`.
  static RunSettings resolve(const Flags& given, const models::Definition& model, int ranks,
                             const std::optional<Schema>& initial = {},
                             std::int64_t format = kDataFormat);

  /// For a resume. Throws an InputError that names any flag that would change the result.
  static RunSettings resume(const std::string& saved_json, const Flags& given,
                            const models::Definition& model, int ranks);

  /// Settles the recipe's defaults that depend on the run's length and on the data.
  void complete(std::int64_t total_steps, bool can_mirror);

  /// Records the training data's fingerprint. Throws InputError if the run began on other data.
  void bind_data(const std::string& fingerprint);

  /// Records the weights that a new run starts from.
  void bind_init(const Path& path, const std::string& checksum);
  /// For a resume that is given --init: throws InputError unless the run began with those weights.
  void require_same_init(const Path& path) const;

  /// Throws InputError if a resume has changed --accumulate.
  void require_same_passes() const;

  /// `model` with this run's --set.
  models::Definition applied_to(const models::Definition& model) const;
  /// How the data is read for `model`.
  DataOptions reading(const models::Definition& model) const;

  const Flags& values() const { return values_; }
  /// The flags that a resume may change, and otherwise keeps: the length, evaluation and saving.
  const Flags& adjustable() const { return adjustable_; }
  std::int64_t format() const { return at<std::int64_t>("format"); }
  std::string to_json() const;
  /// For the log: "global batch 200, rmsprop at rate 0.002".
  std::string summary() const;

  /// For `replicas` ranks that share each batch.
  ModelOptions model_options(int replicas) const;
  SamplerOptions sampler_options() const;
  models::AugmentationChoice augmentation() const;
  Optimizer optimizer() const;
  DistributedOptions distributed_options() const;
  /// Where --epochs, --steps or the recipe end the run.
  std::int64_t last_step(const models::Recipe& recipe, std::int64_t steps_per_epoch) const;
  RateSchedule schedule(std::int64_t total_steps) const;

 private:
  template <class T>
  const T& at(const std::string& name) const {
    return std::get<T>(values_.values.at(name));
  }

  void require_same_batch(std::int64_t batch, int ranks) const;

  Flags values_;
  Flags adjustable_;
  std::optional<FlagValue> earlier_passes_;
  /// Whether `complete` may change these.
  bool has_recipes_warmup_ = false;
  bool has_recipes_flip_ = false;
};

}  // namespace halay
