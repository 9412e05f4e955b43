#pragma once

#include "core/data/readers/readers.h"
#include "core/data/readers/text.h"
#include "core/data/tokens/token_data.h"

namespace halay {

/// Opens data for training, and holds its splits and their preprocessing, which is fitted to the
/// training rows alone. A split that the data lacks is null. The constructor is collective.
class TrainingData {
 public:
  /// One round of a cross-validation.
  struct Fold {
    DataSplits data;
    /// Adding this to the fold's mean loss makes runs with different vocabularies comparable.
    double unknown_word_loss = 0;
  };

  /// `same_splits`, if given, must come from the same file. Its row hashes are reused, so that
  /// choosing other columns does not move a row to another split or fold.
  TrainingData(const Path& path, DataOptions options, const Workers& workers = {},
               const TrainingData* same_splits = nullptr);
  /// Opens data that the program holds, which must outlive the splits. It cannot be tokens.
  TrainingData(const readers::HeldData& held, DataOptions options, const Workers& workers);

  const DataSplits& splits() const { return splits_; }
  /// Returns whether the images are known to keep their class when flipped.
  bool can_mirror() const { return raw_.can_mirror; }
  /// Returns whether the validation split came with the data or was requested in the options, as
  /// opposed to being held out by default.
  bool has_chosen_validation() const;
  /// Identifies the training data, regardless of how samples are scaled, encoded or cut into
  /// windows.
  std::string identity() const;
  /// Identifies the validation split.
  std::string validation_identity() const;

  /// Cuts the training split into `folds` parts, and returns part `fold` as `validation`. The
  /// preprocessing is fitted to the other parts. This call is not collective.
  Fold fold(std::int64_t folds, std::int64_t fold) const;
  /// Returns the ordinary training and validation splits as a Fold.
  Fold whole() const;

 private:
  /// Makes the splits of `raw_`, which came from `path`. Collective.
  void prepare(const Path& path, const Workers& workers, const TrainingData* same_splits);
  /// Decides whether the targets are classes or numbers, and single ones or arrays.
  void choose_task();
  void choose_rows();
  void read_other_files(const Workers& workers);
  void fit_labels();
  void make_splits();
  std::span<const double> classes_of_rows() const;
  const readers::TextSource* text() const { return readers::as_text(*raw_.train->samples); }

  DataOptions options_;
  /// A language model's tokens choose their own splits. The members up to `splits_` are then
  /// unused.
  std::optional<TokenData> tokens_;
  readers::RawData raw_;
  /// The hash of each sample in the training file.
  readers::Digests digests_;
  double share_ = 0;
  RowSplit rows_;
  DatasetPointer all_;
  DataSplits splits_;
};

}  // namespace halay
