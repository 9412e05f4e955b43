#pragma once

#include "halay/data/dataset.h"
#include "halay/parallel/distributed_optimizer.h"
#include "halay/train/callback.h"

namespace halay {

/// Prints how a word model continues a prompt at three temperatures, for --sample-every.
class TextSamples final : public Callback {
 public:
  /// The prompt is the first sample of the split that is evaluated. With `every` 0 nothing is
  /// printed. All arguments outlive this object.
  TextSamples(Model& model, DistributedOptimizer& optimizer, const DataSplits& data,
              const Communicator& world, std::int64_t every, bool json)
      : model_(model),
        optimizer_(optimizer),
        data_(data),
        world_(world),
        every_(every),
        json_(json) {}

  void on_start(const StartReport& report, TrainerRequests& /*requests*/) override {
    start_step_ = report.step;
  }
  bool pauses_after(std::int64_t step) const override { return every_ > 0 && step % every_ == 0; }

  void on_pause(std::int64_t step) override {
    if (step > start_step_ && pauses_after(step))
      optimizer_.with_common_weights([&] { print(step); });
  }

 private:
  void print(std::int64_t step) const;

  Model& model_;
  DistributedOptimizer& optimizer_;
  const DataSplits& data_;
  const Communicator& world_;
  std::int64_t every_;
  bool json_;
  std::int64_t start_step_ = 0;
};

}  // namespace halay
