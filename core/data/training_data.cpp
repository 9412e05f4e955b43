#include "core/data/training_data.h"

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/readers/held_data.h"
#include "core/data/split_reading.h"
#include "core/data/target_arrays.h"
#include "halay/base/errors.h"

namespace halay {

using readers::RawData;
using readers::RawSplit;

TrainingData::TrainingData(const Path& path, DataOptions options, const Workers& workers,
                           const TrainingData* same_splits)
    : options_(std::move(options)) {
  if (options_.input == InputKind::kTokens) {
    splits_ = tokens_.emplace(path, options_, workers).splits();
    return;
  }
  raw_ = read_together(path, {options_}, workers);
  prepare(path, workers, same_splits);
}

TrainingData::TrainingData(const readers::HeldData& held, DataOptions options,
                           const Workers& workers)
    : options_(std::move(options)),
      raw_(read_together({}, {.options = options_, .held = &held}, workers)) {
  prepare(held.train.inputs.name, workers, nullptr);
}

void TrainingData::prepare(const Path& path, const Workers& workers,
                           const TrainingData* same_splits) {
  Schema& schema = splits_.schema;
  schema = options_.known.value_or(raw_.schema);
  workers.together([&] {
    if (!raw_.train) reject_file(path, "holds a test split, but no training split");
  });
  if (same_splits != nullptr && std::ssize(same_splits->digests_) == raw_.train->samples->size()) {
    digests_ = same_splits->digests_;
  } else if (schema.format > 1) {
    digests_ = raw_.train->samples->digests(workers);
  }
  // From here on all ranks have the same data. So they fail in the same way, and they call the same
  // collectives.
  workers.together([&] {
    try {
      choose_task();
      choose_rows();
      if (!options_.known) fit_inputs(*raw_.train, rows_.train, options_, workers, schema);
      read_other_files(workers);
      if (!options_.known) fit_labels();
      make_splits();
    } catch (const std::bad_alloc&) {
      reject_too_large(path);
    }
  });
}

std::span<const double> TrainingData::classes_of_rows() const {
  return options_.regression ? std::span<const double>() : raw_.train->labels.values;
}

void TrainingData::choose_task() {
  Schema& schema = splits_.schema;
  if (!options_.known) choose_target_form(raw_.train->labels, options_, schema);
  if (options_.known) {
    options_.regression = schema.classes == 0;
  } else if (options_.quantities == DataOptions::Quantities::kRegress && options_.classes == 0 &&
             schema.target_shape.empty()) {
    const std::optional<Schema>& initial = options_.initial;
    const Labels& labels = raw_.train->labels;
    const bool is_same_task = initial && initial->label == schema.label && labels.names.empty() &&
                              !initial->binary && initial->target_shape.empty();
    options_.regression =
        schema.classes == 0 && (is_same_task ? initial->classes == 0 : are_quantities(labels));
  }
  settle_targets(raw_.train->labels, schema, options_.regression);
}

void TrainingData::choose_rows() {
  Schema& schema = splits_.schema;
  const std::int64_t size = raw_.train->samples->size();
  share_ = share_to_hold_out(options_, schema.format, raw_.validation.has_value(),
                             raw_.test.has_value());
  rows_.train = all_rows(size);
  if (share_ == 0 || schema.format == 1) return;
  HoldOut& rule = schema.hold_out;
  if (options_.initial && !options_.known) rule = options_.initial->hold_out;
  rule.share = share_;
  rule.source = identity_of(digests_);
  rows_ =
      text() != nullptr ? hold_out_end(size, share_) : hold_out(digests_, classes_of_rows(), rule);
}

void TrainingData::read_other_files(const Workers& workers) {
  DataOptions alike = options_;
  alike.known = splits_.schema;
  // The classes are numbered later, but the readers of the other tables must know now whether the
  // labels are words.
  if (!options_.known && text() == nullptr) alike.known->class_names = raw_.train->labels.names;
  const auto read = [&](const Path& path, bool prefers_test) {
    RawData other = read_together(path, {.options = alike, .train = false}, workers);
    if (other.test && (prefers_test || !other.validation)) return std::move(*other.test);
    return std::move(other.validation ? *other.validation : other.train.value());
  };
  if (options_.test_data) raw_.test = read(*options_.test_data, true);
  // Data format 1 has only one split beside the training split.
  if (splits_.schema.format == 1 && raw_.test) raw_.validation.reset();
  if (options_.validation_share || share_ > 0) raw_.validation.reset();
  if (options_.validation_data) raw_.validation = read(*options_.validation_data, false);
  for (std::optional<RawSplit>* split : {&raw_.validation, &raw_.test}) {
    if (*split) settle_targets((*split)->labels, splits_.schema, options_.regression);
    // An image source's fingerprint covers the files' content only after this call.
    if (*split && splits_.schema.format > 1) (*split)->samples->digests(workers);
  }
}

void TrainingData::fit_labels() {
  if (options_.regression)
    return fit_target(raw_.train->labels, rows_.train, options_, splits_.schema);
  std::vector<const Labels*> others;
  if (raw_.validation) others.push_back(&raw_.validation->labels);
  if (raw_.test) others.push_back(&raw_.test->labels);
  Schema& schema = splits_.schema;
  if (!schema.target_shape.empty()) {
    others.insert(others.begin(), &raw_.train->labels);
    return find_mask_classes(others, options_, schema);
  }
  find_classes(raw_.train->labels, others, options_, schema);
  if (!schema.binary || schema.classes == 2) return;
  reject_file(raw_.train->labels.source,
              fmt::format("has {} classes, but a binary cross-entropy takes 2, or a row of zeros "
                          "and ones for each sample",
                          schema.classes));
}

void TrainingData::make_splits() {
  const auto read = [&](const std::optional<RawSplit>& split) {
    if (!split) return DatasetPointer();
    DatasetPointer samples = read_split(*split, splits_.schema);
    log_remarks(*split, splits_.schema);
    return samples;
  };
  all_ = read(raw_.train);
  splits_.train = subset(all_, rows_.train);
  if (!rows_.validation.empty()) splits_.validation = subset(all_, rows_.validation);
  if (splits_.schema.format == 1 && share_ > 0 && all_->size() > 1) {
    const DataSplits parts = hold_out_by_place(all_, text() == nullptr);
    splits_.train = parts.train;
    splits_.validation = parts.test;
  }
  splits_.held_out = splits_.validation && !raw_.validation;
  if (raw_.validation) splits_.validation = read(raw_.validation);
  splits_.test = read(raw_.test);
  if (splits_.test && splits_.validation &&
      splits_.test->fingerprint() == splits_.validation->fingerprint()) {
    log::info("the test split is the validation split, so it gives no test score");
    splits_.test = nullptr;
  }
}

bool TrainingData::has_chosen_validation() const {
  if (tokens_) return splits_.validation && (!splits_.held_out || options_.validation_share);
  return splits_.schema.format > 1 && splits_.validation &&
         (raw_.validation || options_.validation_share);
}

std::string TrainingData::identity() const {
  if (tokens_) return tokens_->identity();
  if (splits_.schema.format == 1) return splits_.train->fingerprint();
  return fmt::format("{} and labels {}", identity_of(digests_), raw_.train->labels.checksum());
}

std::string TrainingData::validation_identity() const {
  if (tokens_) return tokens_->validation_identity();
  if (!raw_.validation) return "part of the training data";
  return fmt::format("{} with labels {}", raw_.validation->samples->fingerprint(),
                     raw_.validation->labels.checksum());
}

TrainingData::Fold TrainingData::whole() const {
  Fold fold{splits_};
  if (tokens_) return fold;
  const RawSplit& source = raw_.validation ? *raw_.validation : *raw_.train;
  if (const readers::TextSource* words = readers::as_text(*source.samples)) {
    fold.unknown_word_loss = words->unknown_word_loss(
        raw_.validation ? all_rows(words->size()) : rows_.validation, splits_.schema);
  }
  return fold;
}

TrainingData::Fold TrainingData::fold(std::int64_t folds, std::int64_t fold) const {
  if (tokens_) return {tokens_->fold(folds, fold)};
  Schema schema = splits_.schema;
  if (schema.format == 1) {
    const DataSplits parts = text() != nullptr
                                 ? contiguous_fold(splits_.train, folds, fold, schema.sample[0])
                                 : stratified_fold(splits_.train, folds, fold);
    return {{.train = parts.train, .schema = schema, .validation = parts.test}};
  }
  const RowSplit rows =
      text() != nullptr ? text()->fold(1 - share_, folds, fold)
                        : fold_by_content(rows_.train, digests_, classes_of_rows(), folds, fold);
  if (rows.train.empty() || rows.validation.empty()) {
    throw InputError(fmt::format("{} are too few to train on and to validate with, in {} parts",
                                 counted(splits_.train->size(), "sample"), folds));
  }
  DatasetPointer all = all_;
  if (text() != nullptr || !schema.encodings.empty()) {
    fit_inputs(*raw_.train, rows.train, options_, {}, schema);
    if (options_.regression) fit_target(raw_.train->labels, rows.train, options_, schema);
    all = read_split(*raw_.train, schema);
  }
  return {{.train = subset(all, rows.train),
           .schema = schema,
           .validation = subset(all, rows.validation)},
          text() != nullptr ? text()->unknown_word_loss(rows.validation, schema) : 0};
}

}  // namespace halay
