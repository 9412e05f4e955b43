#pragma once

#include <functional>
#include <map>
#include <string>

#include "halay/graph/model.h"
#include "halay/parallel/sync_options.h"

namespace halay {

/// Combines the weights of ranks that step on their own. It borrows the model's gradients between
/// steps. The model and the group outlive it.
class PeriodicSync {
 public:
  PeriodicSync(Model& model, Communicator& group, const SyncOptions& options,
               Compression compression);

  /// Scales the coming gradient. Returns whether the rank has anything to step by.
  bool prepare_step(std::int64_t own_samples, std::int64_t global_samples);
  /// Call it before the first step's update.
  void begin();
  /// Exchanges, if `step` ends a period. Collective.
  void after(std::int64_t step);

  /// Runs `task` while the model has the mean of all ranks' weights, then gives it back its own.
  /// Collective.
  void with_mean(std::int64_t step, const std::function<void()>& task);
  /// Where this rank's own weights are at the moment.
  BufferView own_weights() const { return showing_mean_ ? model_.gradients() : model_.weights(); }

  /// What the ranks started the period from, or the centre. The same on all of them.
  BufferView anchor() const { return anchor_.view(); }
  /// All that is the same on every rank, by name.
  std::map<std::string, BufferView> common_state() const;

 private:
  /// The arena's trained part, or its statistics.
  struct Section {
    Range range;
    Kernel subtract;
  };

  /// target -= factor x term, over a section.
  static void subtract(const Section& section, BufferView target, double factor, BufferView term);
  void move_trained();
  /// Multiplies by this rank's weight.
  void weigh(BufferView values) const;

  Model& model_;
  Communicator& group_;
  SyncOptions options_;
  Compression compression_;
  Buffer anchor_;
  Buffer velocity_;
  Section trained_;
  Section statistics_;
  Kernel coast_;
  bool showing_mean_ = false;
};

}  // namespace halay
