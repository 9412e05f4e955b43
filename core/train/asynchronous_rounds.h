#pragma once

#include <functional>

#include "core/parallel/asynchronous.h"
#include "core/train/training_loop.h"

namespace halay {

/// Takes a rank's steps of asynchronous training, from one pause of the training loop to the next.
/// As a callback, it saves how many steps each rank's optimizer state has seen.
class AsynchronousRounds final : public Callback {
 public:
  struct Hooks {
    /// Takes one step, and returns its learning rate.
    std::function<double(const Batch&)> take_step;
    /// Is told of the next steps in order, whichever ranks have taken them. Their reports have
    /// neither an epoch nor a time.
    std::function<void(std::vector<StepReport>)> report;
    Centre::WantsPause wants_pause;
  };

  /// `parts` and its strategy outlive this object.
  AsynchronousRounds(const LoopParts& parts, AsynchronousStrategy& strategy, Hooks hooks)
      : parts_(parts), strategy_(strategy), hooks_(std::move(hooks)) {}

  /// Takes the steps after the optimizer's, up to `last` unless a rank wants to pause sooner. All
  /// ranks then have the centre, and the optimizer counts all steps that are part of it.
  /// Collective.
  void run(std::int64_t last);

  void on_start(const StartReport& report, TrainerRequests& requests) override;
  void on_save(Metadata& notes) override;

 private:
  std::vector<StepResult> take_window(Range window);
  void pass_on(const std::vector<StepResult>& results);

  const LoopParts& parts_;
  AsynchronousStrategy& strategy_;
  Hooks hooks_;
  /// The steps before this round. No commit of theirs has a higher number.
  std::int64_t steps_before_ = 0;
  /// The last step that `hooks_.report` has been told of.
  std::int64_t reported_ = 0;
  /// Each rank's `AsynchronousStrategy::own_steps`, as of the last round's end.
  std::vector<std::int64_t> own_steps_;
};

}  // namespace halay
