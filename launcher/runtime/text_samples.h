#pragma once

#include "halay/data/dataset.h"
#include "halay/infer/text_generator.h"
#include "halay/parallel/distributed_optimizer.h"
#include "halay/train/callback.h"

namespace halay {

/// Prints how a language model continues a prompt at three temperatures, for --sample-every.
class TextSamples final : public Callback {
 public:
  /// The prompt is the first sample of the split that is evaluated. With `every` 0 nothing is
  /// printed. All arguments outlive this object. Collective.
  TextSamples(Model& model, DistributedOptimizer& optimizer, const DataSplits& data,
              Communicator& world, std::int64_t every, bool json);

  void on_start(const StartReport& report, TrainerRequests& /*requests*/) override {
    start_step_ = report.step;
  }
  bool pauses_after(std::int64_t step) const override { return every_ > 0 && step % every_ == 0; }

  void on_pause(std::int64_t step) override {
    if (step > start_step_ && pauses_after(step))
      optimizer_.with_common_weights([&] { print(step); });
  }

 private:
  void print(std::int64_t step);
  std::string continue_words(double temperature, std::int64_t step) const;
  std::string continue_tokens(double temperature, std::int64_t step);
  const Dataset& evaluated() const;

  Model& model_;
  DistributedOptimizer& optimizer_;
  const DataSplits& data_;
  const Communicator& world_;
  std::int64_t every_;
  bool json_;
  std::int64_t start_step_ = 0;
  /// Only a model of tokens has this.
  std::optional<TextGenerator> generator_;
};

}  // namespace halay
