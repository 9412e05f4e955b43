#include "core/data/split_reading.h"

#include <array>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/labelled.h"
#include "core/data/readers/table_source.h"
#include "core/data/target_arrays.h"
#include "halay/base/errors.h"

namespace halay {

readers::RawData read_together(const Path& path, const readers::Request& request,
                               const Workers& workers) {
  readers::RawData data;
  workers.together([&] { data = readers::read_any(path, request); });
  data.schema.format = request.format();
  for (const auto& [name, split] : {std::pair("the training data", &data.train),
                                    {"the validation data", &data.validation},
                                    {"the test data", &data.test}}) {
    const char* what = request.train ? name : "the test data";
    workers.agree_on(what, *split && (*split)->finish ? (*split)->outline : "in memory, or none");
    if (*split && (*split)->finish) std::exchange((*split)->finish, {})(**split, workers);
    if (workers.group == nullptr || workers.group->size() == 1) continue;
    std::string content = "none";
    if (*split) {
      const readers::Source& samples = *(*split)->samples;
      content = samples.fingerprint() + (*split)->labels.checksum();
      content = fmt::format("{} with checksum {}", counted(samples.size(), "sample"),
                            Checksum().add(std::as_bytes(std::span(content))).text());
    }
    workers.agree_on(what, content);
  }
  return data;
}

double share_to_hold_out(const DataOptions& options, std::int64_t format, bool has_validation,
                         bool has_test) {
  has_test = has_test || options.test_data;
  const double format_1_share = has_test || has_validation ? 0 : 0.1;
  if (options.known || format == 1) {
    const double share = format == 1 ? format_1_share : options.known->hold_out.share;
    if (options.validation_share.value_or(share) == share) return share;
    throw InputError(
        fmt::format("--validation {} would change this run, which began with {}; drop the flag, or "
                    "choose another --out",
                    *options.validation_share, share));
  }
  if (options.validation_share) return *options.validation_share;
  if (has_validation || options.validation_data) return 0;
  return !has_test || options.needs_validation ? 0.1 : 0;
}

void require_files_to_crop(const readers::RawSplit& split, const DataOptions& options) {
  if (options.crop_fraction > 0 && !split.samples->has_image_files())
    reject_file(split.source, "holds no image files, which --crop-fraction is for");
}

void fit_inputs(const readers::RawSplit& split, const Rows& rows, const DataOptions& options,
                const Workers& workers, Schema& schema) {
  if (options.initial && options.pixel_max == 0) schema.pixels = options.initial->pixels;
  split.samples->fit(rows, options, workers, schema);
  if (options.input == InputKind::kImages && schema.sample.size() != 3) {
    reject_file(split.source, fmt::format("its samples are {}, but the model takes images",
                                          shape_text(schema.sample)));
  }
  if (!options.id.empty() && schema.id.empty())
    reject_file(split.source, "is not a table, so it has no column for --id");
  require_files_to_crop(split, options);
  if (schema.sample.size() != 3) return;
  if (options.normalize) schema.normalization = Normalization::imagenet(schema.sample[2]);
  if (!options.normalization) return;
  // A pretrained model has a fixed count of channels, to which image files are converted.
  schema.normalization = *options.normalization;
  schema.sample[2] = std::ssize(schema.normalization.mean);
}

void fit_target(const Labels& labels, const Rows& rows, const DataOptions& options,
                Schema& schema) {
  if (schema.binary) return;
  if (schema.sample.size() == 3 && labels.arrays) schema.target = scale_of_pictures(*labels.arrays);
  if (!options.prepare || schema.columns.empty()) return;
  const std::optional<Schema>& initial = options.initial;
  const bool is_same_target = initial && initial->classes == 0 && !initial->binary &&
                              initial->label == schema.label &&
                              initial->target_shape == schema.target_shape;
  if (is_same_target) {
    schema.target = initial->target;
    schema.target_scales = initial->target_scales;
  } else if (schema.target_shape.size() == 1) {
    schema.target_scales = scales_of_columns(*labels.arrays->array, rows);
  } else if (!labels.values.empty()) {
    schema.target = readers::scale_of(labels.values, rows);
  }
}

static DatasetPointer as_inputs(DatasetPointer samples, const Path& source, const Schema& schema) {
  if (samples->sample_shape() != schema.sample) {
    reject_file(source,
                fmt::format("its samples are {}, but those for training are {}",
                            shape_text(samples->sample_shape()), shape_text(schema.sample)));
  }
  return normalized(std::move(samples), schema.normalization);
}

DatasetPointer read_split(const readers::RawSplit& split, const Schema& schema) {
  return labelled(as_inputs(split.samples->read_as(schema), split.source, schema), split, schema);
}

DatasetPointer read_each(const readers::RawSplit& split, const Schema& schema) {
  return as_inputs(split.samples->read_each_as(schema), split.source, schema);
}

void log_remarks(const readers::RawSplit& split, const Schema& schema) {
  for (const std::string& remark : split.samples->remarks(schema))
    log::info(fmt::format("{}: {}", split.source.string(), remark));
}

}  // namespace halay
