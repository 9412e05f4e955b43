#pragma once

#include "core/data/readers/readers.h"
#include "core/data/readers/text.h"

namespace halay {

/// Data that is opened for training: its splits, and how they are read, which the training rows
/// alone decide. A split that it lacks is null. The constructor is collective.
class TrainingData {
 public:
  /// One round of a cross-validation.
  struct Fold {
    DataSplits data;
    /// To be added to its mean loss, so that vocabularies can be compared.
    double unknown_word_loss = 0;
  };

  /// With `same_splits`, which is of the same file, other columns do not move a row to another
  /// split or fold.
  TrainingData(const Path& path, DataOptions options, const Workers& workers = {},
               const TrainingData* same_splits = nullptr);

  const DataSplits& splits() const { return splits_; }
  /// Whether the images are known to keep their class in a mirror.
  bool can_mirror() const { return raw_.can_mirror; }
  /// Whether the validation split is the data's own, or one that the options asked for.
  bool has_chosen_validation() const;
  /// The same however samples are scaled, encoded or cut into windows.
  std::string identity() const;
  /// The same for the validation split.
  std::string validation_identity() const;

  /// Part `fold` of the training split as `validation`, with all that is fitted taken from the
  /// rest. Not collective.
  Fold fold(std::int64_t folds, std::int64_t fold) const;
  /// The training and validation splits, in the same form.
  Fold whole() const;

 private:
  double share_to_hold_out() const;
  void choose_rows();
  void read_other_files(const Workers& workers);
  void fit_labels();
  void make_splits();
  std::span<const double> classes_of_rows() const;
  const readers::TextSource* text() const { return readers::as_text(*raw_.train->samples); }

  DataOptions options_;
  readers::RawData raw_;
  /// Of the training file.
  std::vector<std::uint64_t> digests_;
  double share_ = 0;
  RowSplit rows_;
  DatasetPointer all_;
  DataSplits splits_;
};

}  // namespace halay
