#include "core/data/tokens/token_data.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/split_reading.h"
#include "core/data/tokens/corpus.h"

namespace halay {
namespace {

using tokens::Corpus;
using tokens::CorpusPointer;
using tokens::Layout;
using tokens::SplitFiles;

/// Returns the split that stands in for another data set's test or validation split.
SplitFiles split_to_score(const Layout& layout, bool prefers_test) {
  if (layout.test && (prefers_test || !layout.validation)) return *layout.test;
  return layout.validation ? *layout.validation : layout.train.value();
}

/// `share` is held out of the first corpus.
std::int64_t choose_window(const std::vector<CorpusPointer>& corpora, const DataOptions& options,
                           std::int64_t context, double share) {
  const std::int64_t given = options.known ? options.known->sample[0] : options.window;
  if (context > 0 && given > context) {
    throw InputError(
        fmt::format("--window {} is longer than the model's context of {}", given, context));
  }
  if (given > 0) return given;
  std::int64_t wanted = 1;
  std::int64_t longest = context > 0 ? context : INT64_MAX;
  for (const CorpusPointer& corpus : corpora) {
    wanted = std::max(wanted, corpus->wanted_window());
    longest = std::min(longest, corpus->longest_window(corpus == corpora[0] ? share : 0));
  }
  return std::max<std::int64_t>(std::min(wanted, longest), 1);
}

/// Reads each of `splits`, and describes them all in `schema`.
std::vector<CorpusPointer> read_corpora(const std::vector<SplitFiles>& splits,
                                        const DataOptions& options, int threads, bool labels,
                                        Schema& schema) {
  const tokens::Vocabulary vocabulary = tokens::choose_vocabulary(splits, options);
  std::vector<CorpusPointer> corpora;
  schema.classes = vocabulary.size;
  for (const SplitFiles& split : splits) {
    try {
      corpora.push_back(split.form == tokens::Form::kJsonLines
                            ? read_json_lines(split, vocabulary, options.encoding, threads, labels)
                            : read_sequence(split, vocabulary, options.encoding, threads));
    } catch (const std::bad_alloc&) {
      reject_too_large(split.origin);
    }
    if (vocabulary.size == 0)
      schema.classes = std::max(schema.classes, corpora.back()->vocabulary_needed());
  }
  if (vocabulary.size == 0) {
    log::info(fmt::format("the token files' ids suggest a vocabulary of {}; --classes sets another",
                          schema.classes));
  }
  schema.tokens = vocabulary.format;
  schema.sample = {
      choose_window(corpora, options, vocabulary.format.context, schema.hold_out.share)};
  return corpora;
}

std::string fingerprint_of(const DatasetPointer& data) {
  return data ? data->fingerprint() : "none";
}

}  // namespace

TokenData::TokenData(const Path& path, const DataOptions& options, const Workers& workers) {
  workers.together([&] { open(path, options, workers.threads); });
  workers.agree_on("the training data", fingerprint_of(splits_.train));
  workers.agree_on("the validation data", fingerprint_of(splits_.validation));
  workers.agree_on("the test data", fingerprint_of(splits_.test));
}

void TokenData::open(const Path& path, const DataOptions& options, int threads) {
  Layout layout = tokens::find_layout(path);
  if (!layout.train) reject_file(path, "holds no training split, such as train.bin or train.txt");
  Schema& schema = splits_.schema;
  if (const auto& earlier = options.known ? options.known : options.initial)
    schema.hold_out = earlier->hold_out;
  const double share = share_to_hold_out(options, kDataFormat, layout.validation.has_value(),
                                         layout.test.has_value());
  schema.hold_out.share = share;
  if (options.test_data)
    layout.test = split_to_score(tokens::find_layout(*options.test_data), true);
  if (options.validation_share || share > 0) layout.validation.reset();
  if (options.validation_data)
    layout.validation = split_to_score(tokens::find_layout(*options.validation_data), false);

  std::vector files{*layout.train};
  if (layout.validation) files.push_back(*layout.validation);
  if (layout.test) files.push_back(*layout.test);
  const std::vector<CorpusPointer> corpora = read_corpora(files, options, threads, true, schema);
  train_ = corpora[0];
  splits_.train = train_->samples(schema);
  if (share > 0) {
    schema.hold_out.source = train_->fingerprint();
    const Corpus::Parts parts = train_->hold_out(schema);
    splits_.held_out = parts.validation && !layout.validation;
    if (parts.validation) splits_.train = parts.train;
    splits_.validation = parts.validation;
  }
  if (layout.validation) {
    validation_ = corpora[1];
    splits_.validation = validation_->samples(schema);
  }
  if (layout.test) splits_.test = corpora.back()->samples(schema);
  if (splits_.test && fingerprint_of(splits_.test) == fingerprint_of(splits_.validation)) {
    log::info("the test split is the validation split, so it gives no test score");
    splits_.test = nullptr;
  }
}

std::string TokenData::identity() const { return train_->fingerprint(); }

std::string TokenData::validation_identity() const {
  return validation_ ? validation_->fingerprint() : "part of the training data";
}

DataSplits TokenData::fold(std::int64_t folds, std::int64_t fold) const {
  const Corpus::Parts parts = train_->fold(splits_.schema, folds, fold);
  if (!parts.train || !parts.validation) {
    throw InputError(fmt::format("{} are too few to train on and to validate with, in {} parts",
                                 counted(splits_.train->size(), "sample"), folds));
  }
  return {.train = parts.train, .schema = splits_.schema, .validation = parts.validation};
}

DataSplits open_tokens_for_weights(const Path& path, const DataOptions& options, bool labels,
                                   const Workers& workers) {
  DataSplits splits;
  workers.together([&] {
    const Layout layout = tokens::find_layout(path);
    std::vector files{split_to_score(layout, true)};
    // Foreign weights that read characters know those of the training split too.
    const bool has_others = layout.test || layout.validation;
    if (!options.known && options.tokens.tokenizer.empty() && has_others && layout.train &&
        layout.train->form != tokens::Form::kIds)
      files.push_back(*layout.train);
    Schema& schema = splits.schema;
    if (options.known) schema.hold_out = options.known->hold_out;
    const CorpusPointer corpus = read_corpora(files, options, workers.threads, labels, schema)[0];
    splits.test = corpus->samples(schema);
    if (labels && !has_others && schema.hold_out.share > 0 &&
        schema.hold_out.source == corpus->fingerprint()) {
      splits.validation = corpus->hold_out(schema).validation;
      splits.held_out = splits.validation != nullptr;
      if (splits.held_out) splits.test = splits.validation;
    }
    if (!layout.test && layout.validation) splits.validation = splits.test;
  });
  return splits;
}

}  // namespace halay
