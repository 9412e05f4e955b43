#pragma once

#include <optional>
#include <utility>

#include "core/checkpoint/snapshot.h"
#include "core/train/run_records.h"

namespace halay {

/// A run folder, as rank 0 holds it for the length of a job. No other job can take it meanwhile.
class RunFolder {
 public:
  /// Changes no content. Throws InputError if training `model_name` here would overwrite
  /// something else, or if another job is using the folder.
  RunFolder(Path path, std::string model_name);

  /// The fingerprint of the training data of the run whose folder holds `weights`, or empty.
  static std::string training_data_beside(const Path& weights);

  /// Hands over the checkpoint to resume from, if there is one.
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, std::nullopt); }

  /// The first write: records the settings in run.json, and opens the records for
  /// the steps after `step`. Throws InputError if the folder cannot be written.
  RunRecords begin(const CheckpointOptions& options, std::int64_t step);

  /// Keeps the best weights under another name, when their score no longer compares.
  void set_best_aside(std::int64_t step) const;

 private:
  void require_model(const std::string& found) const;

  Path path_;
  std::string model_name_;
  std::optional<FolderLock> lock_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace halay
