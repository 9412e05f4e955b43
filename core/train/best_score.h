#pragma once

#include <optional>
#include <string>

#include "core/train/metrics.h"

namespace halay {

/// A run's best evaluation so far, and whether it is time to stop for want of a better one.
class BestScore {
 public:
  static constexpr const char* kMetadataKey = "halay.best";

  /// `patience` is in epochs, and 0 for no end. `saved` is an earlier `to_text`, or empty. In a
  /// run of format 1, a tie does not go to the lower loss.
  BestScore(Metric metric, std::int64_t patience, const std::string& saved, std::int64_t format);

  /// Returns whether it is the best yet.
  bool consider(const EvalReport& report);
  /// Asked at the end of `epoch`. One that was not scored may yet be the best.
  bool has_run_out(std::int64_t epoch) const {
    return patience_ > 0 && best_ && epoch - best_->epoch >= patience_ &&
           scored_epoch_.value_or(epoch) == epoch;
  }

  /// "the best accuracy, 0.9123, was that of epoch 3, and best.safetensors has its weights".
  std::string describe() const;
  std::string to_text() const;

 private:
  Metric metric_ = Metric::kLoss;
  std::int64_t patience_ = 0;
  bool breaks_ties_ = true;
  std::optional<EvalReport> best_;
  /// The latest. Format 1 has not saved it.
  std::optional<std::int64_t> scored_epoch_;
};

}  // namespace halay
