#pragma once

#include <string_view>

#include "core/data/readers/source.h"

namespace halay::readers {

/// The name of id 0, which stands for any word outside the vocabulary, and pads a prompt.
inline constexpr const char* kUnknownWord = "<unk>";

/// Windows of a text: sample i is the words from i on, and its label is the word after them.
class TextSource final : public Source {
 public:
  TextSource(std::string_view text, const DataOptions& options, std::int64_t window);

  std::int64_t size() const override { return std::ssize(text_) - window_; }
  std::string fingerprint() const override;
  Digests digests(const Workers& workers) const override;
  void fit(const Rows& rows, const DataOptions& options, const Workers& workers,
           Schema& schema) const override;
  DatasetPointer read_as(const Schema& schema) const override;
  std::vector<std::string> remarks(const Schema& schema) const override;

  std::vector<double> labels(const Schema& schema) const;

  /// Holds out part `fold` of the first `share` of the text. Training gets the rest of that share,
  /// without the windows that reach into the part. The part has the same targets for any window.
  RowSplit fold(double share, std::int64_t folds, std::int64_t fold) const;

  /// Returns how much the mean loss over `rows` grows if the unknown word's probability is shared
  /// among all words that it stands for. Without that, a smaller vocabulary would always score
  /// better.
  double unknown_word_loss(const Rows& rows, const Schema& schema) const;

 private:
  /// Returns the vocabulary of the words that `rows` cover, indexed by id.
  std::vector<std::string> vocabulary(const Rows& rows, std::int64_t min_count) const;
  /// Returns the id of each of `words_`.
  std::vector<std::int32_t> ids_in(const std::vector<std::string>& vocabulary) const;
  std::vector<std::int32_t> text_as_ids(const Schema& schema) const;

  /// The distinct words, in order of first use.
  std::vector<std::string> words_;
  /// The text, as indices into `words_`.
  std::vector<std::int32_t> text_;
  std::int64_t window_;
  /// Format 1 takes its vocabulary from the whole text, and cuts all other words out.
  std::vector<std::string> format_1_vocabulary_;
  std::int64_t words_cut_ = 0;
};

/// Returns null unless the source is a text.
inline const TextSource* as_text(const Source& source) {
  return dynamic_cast<const TextSource*>(&source);
}

}  // namespace halay::readers
