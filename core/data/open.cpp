#include "halay/data/open.h"

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"

namespace halay {
namespace {

using readers::RawData;
using readers::RawSplit;
using readers::Request;

class Labelled final : public DatasetAdapter {
 public:
  Labelled(RawSplit split, std::int64_t classes)
      : DatasetAdapter(std::move(split.samples)),
        labels_(std::move(split.labels.values)),
        classes_(classes) {}

  std::int64_t classes() const override { return classes_; }

  double read(std::int64_t index, std::span<float> sample) const override {
    DatasetAdapter::read(index, sample);
    return label_of(index);
  }

  double label_of(std::int64_t index) const override {
    return labels_.empty() ? 0 : labels_[index];
  }

  std::string fingerprint() const override {
    const std::string samples = DatasetAdapter::fingerprint();
    Checksum content;
    content.add(std::as_bytes(std::span(samples))).add(std::as_bytes(std::span(labels_)));
    return fmt::format("{} of {} with checksum {}", counted(size(), "sample"),
                       shape_text(sample_shape()), content.text());
  }

 private:
  std::vector<double> labels_;
  std::int64_t classes_;
};

/// Has at least one split, and a schema that lacks only what the labels tell.
RawData read_raw(const Path& path, const Request& request) {
  RawData data = readers::read_any(path, request);
  const DataOptions& options = request.options;
  const RawSplit& first = data.train ? *data.train : data.test.value();
  data.schema.sample = first.samples->sample_shape();
  if (options.input == InputKind::kImages && data.schema.sample.size() != 3) {
    reject_file(first.source, fmt::format("its samples are {}, but the model takes images",
                                          shape_text(data.schema.sample)));
  }
  if (options.known) {
    data.schema = *options.known;
  } else if (options.normalize && data.schema.sample.size() == 3) {
    data.schema.normalization = Normalization::imagenet(data.schema.sample[2]);
  }
  return data;
}

DatasetPointer finish(RawSplit split, const Schema& schema) {
  if (split.samples->sample_shape() != schema.sample) {
    reject_file(split.source,
                fmt::format("its samples are {}, but those for training are {}",
                            shape_text(split.samples->sample_shape()), shape_text(schema.sample)));
  }
  number_labels(split.labels, schema);
  return normalized(std::make_shared<Labelled>(std::move(split), schema.classes),
                    schema.normalization);
}

DataSplits split(RawData data, const DataOptions& options) {
  const Labels* test_labels = data.train && data.test ? &data.test->labels : nullptr;
  find_classes((data.train ? *data.train : data.test.value()).labels, test_labels, options,
               data.schema);
  DataSplits splits;
  if (data.train && !data.test && data.train->samples->size() < 2) {
    reject_file(data.train->source, "holds one sample, so none can be held out");
  }
  if (data.train) splits.train = finish(std::move(*data.train), data.schema);
  if (data.test) {
    splits.test = finish(std::move(*data.test), data.schema);
  } else {
    splits = hold_out_tenth(splits.train, options.input != InputKind::kWords);
  }
  splits.schema = std::move(data.schema);
  return splits;
}

std::optional<RawSplit> test_or_all(RawData& data) {
  return std::move(data.test ? data.test : data.train);
}

}  // namespace

DataSplits open_data(const Path& path, const DataOptions& options) try {
  RawData data = read_raw(path, {options});
  if (!data.train) reject_file(path, "holds a test split, but no training split");
  if (options.test_data) {
    DataOptions alike = options;
    alike.known = data.schema;
    RawData other = read_raw(*options.test_data, {.options = alike, .train = false});
    data.test = test_or_all(other);
  }
  return split(std::move(data), options);
} catch (const std::bad_alloc&) {
  reject_too_large(path);
}

DataSplits open_test_data(const Path& path, const DataOptions& options) try {
  return split(read_raw(path, {.options = options, .train = false}), options);
} catch (const std::bad_alloc&) {
  reject_too_large(path);
}

DataSplits open_inputs(const Path& path, const DataOptions& options) {
  RawData data = read_raw(path, {.options = options, .train = false, .labels = false});
  RawSplit inputs = test_or_all(data).value();
  if (!options.known) {
    // Folders' names may still say what the model's classes are called.
    if (std::ssize(inputs.labels.names) == options.classes)
      find_classes(inputs.labels, nullptr, options, data.schema);
    if (data.schema.classes != options.classes) data.schema.class_names.clear();
    data.schema.classes = options.classes;
  }
  inputs.labels = {};
  return {.test = finish(std::move(inputs), data.schema), .schema = data.schema};
}

}  // namespace halay
