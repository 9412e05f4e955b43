#pragma once

#include <optional>
#include <string>

#include "halay/train/callback.h"

namespace halay {

/// Returns `given`, or else the usual metric for a model's loss. Throws InputError if that loss has
/// no such metric.
Metric choose_metric(std::optional<Metric> given, const LossTraits& traits,
                     const std::string& model);

/// Throws InputError if an evaluation with this many `outputs` in all would leave the metric out.
void require_room_for(Metric metric, std::int64_t outputs);

/// Chooses the weights for best.safetensors, and stops a run whose score no longer improves.
class BestScore final : public Callback {
 public:
  struct Rules {
    /// The fingerprint of the split whose score selects the best weights. If this is empty, the
    /// latest weights are the best.
    std::string data;
    Metric metric = Metric::kLoss;
    /// The run stops after this many epochs without a better score. With 0 it never does.
    std::int64_t patience = 0;
    std::int64_t steps_per_epoch = 1;
    /// Whether a tie goes to the lower loss. In a run of format 1 it goes to the earlier score.
    bool breaks_ties = true;
    /// See TrainOptions.
    std::int64_t eval_every = 0;
    std::int64_t last_step = 0;
  };

  /// Recalls the best score from a checkpoint's metadata, which is empty for a new run.
  BestScore(Rules rules, const Metadata& checkpoint);

  /// Returns whether the checkpoint's best score was on other data or by another metric.
  bool discards_saved_score() const { return discards_saved_score_; }

  /// Returns whether `step` ends an epoch that has used up the patience. An epoch that was not
  /// scored has not, since it may yet be the best.
  bool has_run_out(std::int64_t step) const;

  /// Returns a sentence for the log that names the best score and its epoch.
  std::string describe() const;

  void on_evaluation(const EvalReport& report, TrainerRequests& requests) override;
  void on_save(Metadata& notes) override;

 private:
  bool is_improved_by(const Score& score) const;

  Rules rules_;
  bool discards_saved_score_ = false;
  std::optional<EvalReport> best_;
  /// The latest epoch that was scored. Format 1 has not saved it.
  std::optional<std::int64_t> scored_epoch_;
};

}  // namespace halay
