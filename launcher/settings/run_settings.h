#pragma once

#include <functional>
#include <optional>
#include <string>

#include "halay/data/sampler.h"
#include "halay/models/definition.h"
#include "halay/train/trainer.h"
#include "launcher/settings/setting.h"
#include "models/augmentation_choice.h"

namespace halay {

/// The settings of one run, with their defaults filled in, and the library's options that follow
/// from them. A run saves them under the flags' names.
class RunSettings {
 public:
  /// Resolves the settings of a new run. `initial` is the schema of its starting weights. Throws
  /// InputError for flags that cannot be combined.
  static RunSettings resolve(const Flags& given, const models::Definition& model, int ranks,
                             const std::optional<Schema>& initial = {},
                             std::int64_t format = kDataFormat);

  /// Resolves the settings of a resume. Throws an InputError that names any flag that would change
  /// the result.
  static RunSettings resume(const std::string& saved_json, const Flags& given,
                            const models::Definition& model, int ranks);

  /// Returns a setting that is given, or that has a default value.
  template <class T>
  T get(const std::string& name) const {
    return std::get<T>(value_of(name));
  }

  const FlagValue& value_of(const std::string& name) const { return values_.values.at(name); }
  std::int64_t format() const;
  bool is_resumed() const { return is_resumed_; }

  /// Settles the recipe's defaults that depend on the run's length and on the data.
  void complete(std::int64_t total_steps, bool can_mirror);

  /// Records the training data's fingerprint. Throws InputError if the run began on other data.
  void bind_data(const std::string& fingerprint);

  /// Records the weights that a new run starts from. `flag` is "init", or "model" for a folder.
  void bind_init(const std::string& flag, const Path& path, const std::string& checksum);

  /// Throws InputError unless the resumed run began with the weights at `path`.
  void require_same_init(const std::string& flag, const Path& path,
                         const std::function<std::string()>& checksum_of_path) const;

  /// Throws InputError if a resume has changed --accumulate.
  void require_same_passes() const;

  /// Throws InputError if there are more ranks than slices.
  void require_slice_for_each(int ranks) const;

  /// Throws InputError if ranks differ in a setting that would make them compute apart, or wait in
  /// different collectives. Collective.
  void require_same_on_all_ranks(Communicator& world) const;

  std::string to_json() const;

  /// Returns a line for the log, such as "global batch 200, rmsprop at rate 0.002".
  std::string summary() const;

  /// Returns `model` with this run's --set and --tokenizer.
  models::Definition applied_to(const models::Definition& model) const;

  /// `model` is the result of `applied_to`.
  DataOptions reading(const models::Definition& model) const;

  /// Returns a text that differs between settings that would read the data differently.
  std::string reading_key(const models::Definition& model) const;

  /// `replicas` is the count of ranks that share each batch.
  ModelOptions model_options(int replicas) const;
  SamplerOptions sampler_options() const;
  models::AugmentationChoice augmentation() const;
  Optimizer optimizer() const;
  DistributedOptions distributed_options() const;
  std::optional<Metric> metric() const;

  /// Returns the step at which --epochs, --steps or the recipe end the run.
  std::int64_t last_step(const models::Recipe& recipe, std::int64_t steps_per_epoch) const;

  TrainOptions train_options(std::int64_t last_step) const;

 private:
  /// Adds the defaults of the settings that have no value yet.
  void add_defaults(const DefaultContext& context);
  /// Returns the count of passes that a batch in slices takes over all ranks, or 0 without slices.
  std::int64_t slices() const;
  /// Fits a default rate, which was chosen with `saved_factor`, to this many ranks.
  void adapt_rate(double saved_factor, int ranks, const models::Recipe& recipe);
  void keep_given(const Flags& flags);
  void require_same_batch(std::int64_t batch, int ranks) const;

  /// This has all settings with a value, and the facts that a run saves beside them.
  Flags values_;
  /// The OnResume::kKept settings that this launch or an earlier one was given.
  Flags kept_;
  bool is_resumed_ = false;
  std::optional<FlagValue> earlier_passes_;
  /// Whether the warm-up and the flips came from the recipe, so that `complete` may change them.
  bool has_recipes_warmup_ = false;
  bool has_recipes_flip_ = false;
};

}  // namespace halay
