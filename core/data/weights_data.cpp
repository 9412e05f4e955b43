#include "core/data/weights_data.h"

#include "core/base/files.h"
#include "core/data/dataset_views.h"
#include "core/data/readers/text.h"
#include "core/data/split_reading.h"
#include "core/data/target_arrays.h"
#include "core/data/tokens/token_data.h"

namespace halay {
namespace {

using readers::RawData;
using readers::RawSplit;

/// Builds a schema from the data, for weights that were saved without one. Such weights tell only
/// their number of outputs.
Schema schema_from(RawData& data, DataOptions options, bool labels, const Workers& workers) {
  RawSplit& first = data.first();
  const Rows rows = all_rows(first.samples->size());
  Schema schema = data.schema;
  choose_target_form(first.labels, options, schema);
  settle_targets(first.labels, schema, options.regression);
  fit_inputs(first, rows, options, workers, schema);
  if (readers::as_text(*first.samples) != nullptr) return schema;
  if (options.regression) {
    fit_target(first.labels, rows, options, schema);
    return schema;
  }
  if (!schema.target_shape.empty()) {
    find_mask_classes({&first.labels}, options, schema);
    return schema;
  }
  if (options.binary) options.classes = 2;
  // The labels' names are used for the outputs only if there is one name for each output.
  const std::int64_t names = std::ssize(first.labels.names);
  if (names == options.classes ? names > 0 : labels && (names > options.classes || names == 0))
    find_classes(first.labels, {}, options, schema);
  if (options.classes > 0 && schema.classes != options.classes) {
    schema.class_names.clear();
    schema.classes = options.classes;
  }
  return schema;
}

/// A model that gives a value for each pixel is usually trained on patches, and used on whole
/// images. If it has a layer that depends on the size, loading its weights fails.
void adopt_image_size(const RawSplit& split, Schema& schema) {
  if (schema.sample.size() != 3 || schema.target_shape.size() < 2) return;
  const Shape own = split.samples->read_as(schema)->sample_shape();
  if (own.size() != 3 || own[2] != schema.sample[2]) return;
  for (const std::size_t axis : {0, 1}) {
    schema.target_shape[axis] =
        std::max<std::int64_t>(schema.target_shape[axis] * own[axis] / schema.sample[axis], 1);
  }
  schema.sample = own;
}

/// Returns the validation split that the run held out, if `all` is the data that the run was
/// trained on. Returns null otherwise.
DatasetPointer held_out_of(const DatasetPointer& all, const RawSplit& split, const Schema& schema,
                           const readers::Digests& digests, const std::string& format_1_training) {
  const bool is_text = readers::as_text(*split.samples) != nullptr;
  if (schema.format == 1) {
    if (all->size() < 2) return nullptr;
    const DataSplits parts = hold_out_by_place(all, !is_text);
    return parts.train->fingerprint() == format_1_training ? parts.test : nullptr;
  }
  HoldOut rule = schema.hold_out;
  if (rule.share == 0 || identity_of(digests) != rule.source) return nullptr;
  const std::span<const double> classes(split.labels.values);
  const RowSplit rows =
      is_text ? hold_out_end(all->size(), rule.share)
              : hold_out(digests, classes.first(schema.classes > 0 ? classes.size() : 0), rule);
  return rows.validation.empty() ? nullptr : subset(all, rows.validation);
}

}  // namespace

DataSplits open_for_weights(const Path& path, const DataOptions& options, bool labels,
                            const Workers& workers, const std::string& format_1_training) {
  if (options.input == InputKind::kTokens)
    return open_tokens_for_weights(path, options, labels, workers);
  // Without a saved schema, a table's scales must be fitted to its training split.
  const bool needs_train = !options.known && options.prepare;
  RawData data = read_together(path, {options, needs_train, labels}, workers);
  RawSplit& split = data.test         ? *data.test
                    : data.validation ? *data.validation
                                      : data.train.value();
  const bool may_hold_out = labels && !data.test && !data.validation && options.known;
  readers::Digests digests;
  if (may_hold_out && options.known->hold_out.share > 0) digests = split.samples->digests(workers);
  DataSplits splits;
  workers.together([&] {
    try {
      require_files_to_crop(split, options);
      splits.schema = options.known ? *options.known : schema_from(data, options, labels, workers);
      if (!labels) split.labels = {};
      adopt_image_size(split, splits.schema);
      settle_targets(split.labels, splits.schema, splits.schema.classes == 0);
      splits.test = read_split(split, splits.schema);
      log_remarks(split, splits.schema);
      if (may_hold_out)
        splits.validation =
            held_out_of(splits.test, split, splits.schema, digests, format_1_training);
    } catch (const std::bad_alloc&) {
      reject_too_large(path);
    }
  });
  splits.held_out = splits.validation != nullptr;
  if (splits.held_out) splits.test = splits.validation;
  if (!data.test && data.validation) splits.validation = splits.test;
  return splits;
}

}  // namespace halay
