#pragma once

#include <list>
#include <map>
#include <optional>

#include "core/data/training_data.h"
#include "launcher/runtime/training_parts.h"
#include "launcher/search/trials.h"

namespace halay::search {

/// A trial's flags, with the model and the settings that follow from them.
struct Trial {
  Flags flags;
  /// The values of --set are not yet applied, since a wrong one must fail only its own trial.
  models::Definition definition;
  RunSettings settings;
};

/// Trains and validates a model's tasks on one group of ranks, each in its run folder.
class TrialTrainer {
 public:
  /// Only the group's rank 0 needs the tensors of `init`. With 0 `folds`, trials take the
  /// validation split that is given, or else one fold. The job and the group outlive it.
  TrialTrainer(const Context& job, Communicator& group, std::int64_t folds, SavedWeights init)
      : job_(job), group_(group), folds_(folds), init_(std::move(init)) {}

  /// Opens the data as this trial reads it, and keeps it for trials that read it alike. The first
  /// call settles the splits. Collective over `ranks`, which share their caches.
  const TrainingData& data_for(const Trial& trial, Communicator& ranks);

  bool takes_validation_split(const TrainingData& data) const {
    return folds_ == 0 && data.has_chosen_validation();
  }
  /// Throws InputError if there are too few samples.
  TrainingData::Fold fold_of(const TrainingData& data, std::int64_t fold) const;

  /// Goes on from the checkpoint in the order's folder, if it has one. Throws an Error on every
  /// rank if the trial fails. Collective.
  Report train(const Trial& trial, const Order& order, const Rules& rules);

 private:
  /// Returns the weights of --init, or else those of the trial's Hugging Face folder, or else none.
  /// Collective over `ranks`.
  SavedWeights& starting_weights(const Trial& trial, Communicator& ranks);

  const Context& job_;
  Communicator& group_;
  std::int64_t folds_;
  SavedWeights init_;
  std::map<Path, SavedWeights> folders_;
  /// This keeps the data as the first trial read it, and as the latest one did.
  std::list<std::pair<std::string, TrainingData>> data_;
};

}  // namespace halay::search
