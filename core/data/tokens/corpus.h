#pragma once

#include "core/data/tokens/token_layout.h"
#include "halay/data/open.h"
#include "halay/data/tokenizer.h"

namespace halay::tokens {

/// How files become ids.
struct Vocabulary {
  TokenFormat format;
  /// A model that reads only token files has none.
  std::optional<Tokenizer> tokenizer;
  /// This is 0 if token files are to decide it.
  std::int64_t size = 0;
};

/// Takes the vocabulary of the weights or the model, or else the characters of all of `splits`.
Vocabulary choose_vocabulary(const std::vector<SplitFiles>& splits, const DataOptions& options);

/// The ids of one split, before a window is chosen. Its data sets share them, and may outlive it.
class Corpus {
 public:
  /// A part that would have no sample is null.
  struct Parts {
    DatasetPointer train;
    DatasetPointer validation;
  };

  virtual ~Corpus() = default;

  /// Identifies the ids, regardless of the window.
  virtual std::string fingerprint() const = 0;
  /// Returns a size of vocabulary that fits the ids, for a model that brings none.
  virtual std::int64_t vocabulary_needed() const = 0;
  /// Returns the window that suits the data if the model's context allows it.
  virtual std::int64_t wanted_window() const = 0;
  /// Returns the longest window that leaves samples on both sides if `share` is held out.
  virtual std::int64_t longest_window(double share) const = 0;

  /// Returns all samples, and logs what the window cuts. Throws InputError if there are none.
  virtual DatasetPointer samples(const Schema& schema) const = 0;
  /// Splits the samples by `schema.hold_out`, to which it may add exceptions.
  virtual Parts hold_out(Schema& schema) const = 0;
  /// Holds out part `fold` of what `hold_out` leaves for training.
  virtual Parts fold(const Schema& schema, std::int64_t folds, std::int64_t fold) const = 0;
};

using CorpusPointer = std::shared_ptr<const Corpus>;

/// Reads texts or token files as one long sequence.
CorpusPointer read_sequence(const SplitFiles& files, const Vocabulary& vocabulary,
                            const std::string& encoding, int threads);

/// Reads one sample from each line. Without `labels`, a line needs no completion.
CorpusPointer read_json_lines(const SplitFiles& files, const Vocabulary& vocabulary,
                              const std::string& encoding, int threads, bool labels);

/// Throws InputError if little memory is left for the ids of `origin`, or fewer than `bytes`.
void require_memory_for_ids(const Path& origin, std::int64_t bytes = 0);

}  // namespace halay::tokens
