#pragma once

#include <optional>
#include <string>
#include <utility>

#include "core/checkpoint/snapshot.h"
#include "core/train/run_records.h"

namespace halay {

/// A run folder, as rank 0 holds it for the length of a job. No other job can take it meanwhile.
class RunFolder {
 public:
  /// What a launch is about to train.
  struct Launch {
    std::string model;
    /// This is a JSON object.
    std::string settings;
    /// The steps that are already taken.
    std::int64_t step = 0;
    /// Whether those steps come from this folder's checkpoint.
    bool resumes = false;
    /// Whether that step's evaluation is still to come.
    bool evaluates_first = false;
    std::int64_t keep = 1;
    std::int64_t log_every = 0;
    /// See RecentRecords.
    std::string recent_records;
  };

  /// Changes no content. Throws InputError if training here would overwrite something else, or if
  /// another job is using the folder. `halay run` is told of the folder unless it is a trial's.
  explicit RunFolder(Path path, bool is_trial = false);

  /// Returns the fingerprint of the training data of the run whose folder holds `weights`, or "".
  static std::string training_data_beside(const Path& weights);

  /// Throws InputError if the folder holds a run of another model.
  void require_model(const std::string& model) const;

  /// Returns the metadata of the checkpoint to resume from. It is empty if there is none.
  Metadata checkpoint_metadata() const {
    return checkpoint_ ? checkpoint_->content.metadata : Metadata();
  }

  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, std::nullopt); }

  /// Makes the first write: it puts the settings in run.json, and opens the records. Throws
  /// InputError if the folder cannot be written.
  RunRecords& begin(const Launch& launch);

  /// Returns the text by which the folder's lock names this launch, once `begin` has returned.
  const std::string& lock_record() const { return lock_.value().record(); }

  /// Lets the other ranks save here after this one has failed.
  void leave_to_survivors() {
    if (records_) lock_->stay_signed();
  }

  /// Records how this launch has ended, if it has begun its records and can still write. If it has
  /// begun none, it records only the finish that an earlier launch was kept from recording.
  void note_end(std::int64_t step, RunState state, const std::string& error = "");

  /// Saves a checkpoint. Any one thread may call it, once `begin` has returned.
  void write(Snapshot snapshot, NamedTensors sharded);

  /// Renames the best weights, for a resume whose scores cannot be compared with theirs.
  void set_best_aside(std::int64_t step) const;

 private:
  Path path_;
  bool is_trial_;
  /// The model that run.json names, or "" if there is no such file.
  std::string recorded_model_;
  std::optional<FolderLock> lock_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<RunRecords> records_;
};

/// Throws InputError if `found`, the model of the run in the folder `run`, is not `model`.
void require_run_of(const Path& run, const std::string& found, const std::string& model);

}  // namespace halay
