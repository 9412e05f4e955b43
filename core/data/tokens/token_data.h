#pragma once

#include "core/data/workers.h"
#include "halay/data/open.h"

namespace halay {

namespace tokens {
class Corpus;
}

/// Opens a language model's texts, JSON lines or token files for training. It is the part of
/// TrainingData for InputKind::kTokens, and its functions mean the same. The constructor is
/// collective.
class TokenData {
 public:
  TokenData(const Path& path, const DataOptions& options, const Workers& workers);

  const DataSplits& splits() const { return splits_; }
  std::string identity() const;
  std::string validation_identity() const;
  DataSplits fold(std::int64_t folds, std::int64_t fold) const;

 private:
  void open(const Path& path, const DataOptions& options, int threads);

  std::shared_ptr<const tokens::Corpus> train_;
  /// This is null unless the validation split has files of its own.
  std::shared_ptr<const tokens::Corpus> validation_;
  DataSplits splits_;
};

/// Does what `open_for_weights` does, for InputKind::kTokens. Collective.
DataSplits open_tokens_for_weights(const Path& path, const DataOptions& options, bool labels,
                                   const Workers& workers);

}  // namespace halay
