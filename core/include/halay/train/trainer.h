#pragma once

#include <memory>
#include <optional>
#include <string>

#include "halay/base/path.h"
#include "halay/data/batch.h"
#include "halay/data/dataset.h"
#include "halay/optim/rate_schedule.h"
#include "halay/parallel/distributed_optimizer.h"
#include "halay/train/callback.h"

namespace halay {

struct TrainOptions {
  /// Training ends after this epoch or this step, whichever comes first. Both count from the run's
  /// start. At least one must be above 0, and the other may be 0 for no limit.
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  /// Unless its peak is set, the schedule scales the optimizer's rate, which a callback may change.
  RateSchedule schedule;

  /// Whether the validation split, or else the test split, is scored after each epoch.
  bool evaluate = true;
  /// This chooses the best weights. By default it is the accuracy for a classifier, and the loss
  /// for any other model.
  std::optional<Metric> metric;
  /// If this is above 0, training ends after this many epochs without a better validation score.
  std::int64_t early_stop = 0;

  /// A checkpoint is saved every so many steps, and at each epoch's end. With 0, it is saved every
  /// ten minutes instead of by steps.
  std::int64_t checkpoint_every = 0;
  /// Older checkpoints beyond this many are removed.
  std::int64_t keep = 3;
  /// If this is above 0, only every Nth step is recorded and logged.
  std::int64_t log_every = 0;
  /// Whether progress and times are left out of the log.
  bool quiet = false;
  /// A JSON object of the program's own settings, for run.json and each checkpoint.
  std::string settings;
  /// If state is sharded, each rank's share is also kept on this many other hosts, so that the
  /// survivors of a lost host can save their last step.
  std::int64_t spare_copies = 0;
  /// If this is above 0, the split is also scored after every Nth step.
  std::int64_t eval_every = 0;
};

struct TrainResult {
  enum class Status : std::uint8_t {
    kFinished,
    /// Early stopping or a callback has ended the run before its last step.
    kStoppedEarly,
    /// A signal has stopped the run. All finished steps are saved, and the same program resumes.
    kInterrupted
  };

  Status status = Status::kFinished;
  /// The steps taken since the run's start.
  std::int64_t steps = 0;
  /// The last evaluation. If the data has both splits, that is the test score.
  std::optional<EvalReport> evaluation;

  /// Returns the status for `main`. `halay run` and the SLURM scripts know 75 as "run it again".
  int exit_status() const { return status == Status::kInterrupted ? 75 : 0; }
};

/// Runs the training loop, with evaluation, checkpoints, resuming, stop signals and records. The
/// group outlives it. Its constructor and `fit` are collective.
class Trainer {
 public:
  enum class Role : std::uint8_t {
    kWholeJob,
    /// The run is one of many in a search. It leaves lost ranks and `halay run` to the search,
    /// keeps no best weights, and saves at an epoch's end only if it has not saved for some
    /// seconds.
    kTrial
  };

  /// Rank 0 locks the run folder `out` and finds its newest whole checkpoint. Throws InputError if
  /// a run there would overwrite something else. If `out` is empty, nothing is saved or recorded,
  /// and signals keep their usual effect.
  explicit Trainer(Communicator& group, Path out = {}, Role role = Role::kWholeJob);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  /// Returns the metadata of the checkpoint that `fit` will resume from. It is empty for a new run.
  const Metadata& checkpoint_metadata() const;

  /// Callbacks are called in the order that they were added. `callback` must outlive `fit`.
  void add(Callback& callback);

  /// Resumes from the checkpoint, or else gives every rank the weights of rank 0. It then trains on
  /// `batches`. Of `data` it uses the validation and test splits, which may be null, and the
  /// schema, which is saved with the weights. Unless a signal interrupts it, all replicas end with
  /// the same weights. These are the best ones if there is a folder, `early_stop` and a test split,
  /// and otherwise the last ones. Each Trainer can be fitted once.
  TrainResult fit(Model& model, DistributedOptimizer& optimizer, BatchSource& batches,
                  const DataSplits& data, const TrainOptions& options);

 private:
  struct State;
  class Fit;
  std::unique_ptr<State> state_;
};

}  // namespace halay
