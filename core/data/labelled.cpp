#include "core/data/labelled.h"

#include <array>
#include <optional>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/readers/text.h"
#include "core/data/sample_values.h"
#include "core/data/stored_images.h"
#include "core/data/target_arrays.h"

namespace halay {
namespace {

class Labelled final : public DatasetAdapter, public HasStoredImages {
 public:
  Labelled(DatasetPointer samples, const readers::RawSplit& split, const Schema& schema)
      : DatasetAdapter(std::move(samples)),
        ids_(split.ids),
        classes_(schema.binary ? 0 : schema.classes) {
    if (const readers::TextSource* text = readers::as_text(*split.samples)) {
      labels_ = [words = SharedValues(text->labels(schema))](std::int64_t index) {
        return words[index];
      };
    } else if (split.labels.arrays) {
      arrays_.emplace(split.labels, schema);
      arrays_checksum_ = split.labels.checksum();
    } else {
      labels_ = targets_of(split.labels, schema);
    }
  }

  std::int64_t classes() const override { return arrays_ ? 0 : classes_; }
  double label_of(std::int64_t index) const override { return labels_ ? labels_(index) : 0; }
  std::optional<std::string> id_of(std::int64_t index) const override {
    return ids_.empty() ? std::nullopt : std::optional(ids_[index]);
  }

  double read(std::int64_t index, std::span<float> sample) const override {
    DatasetAdapter::read(index, sample);
    return label_of(index);
  }

  std::vector<TensorSpec> tensors() const override {
    std::vector<TensorSpec> specs =
        arrays_ ? arrays_->tensors() : std::vector{label_spec(classes_)};
    specs.insert(specs.begin(), inner().tensors()[0]);
    return specs;
  }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    std::array<float, 1> unused_label{};
    inner().read_tensors(index, std::array{sample[0], view_of(unused_label)});
    read_target(index, sample);
  }

  void read_cropped(std::int64_t index, const Random& random,
                    std::span<const BufferView> sample) const override {
    std::array<float, 1> unused_label{};
    inner().read_cropped(index, random, std::array{sample[0], view_of(unused_label)});
    read_target(index, sample);
  }

  std::optional<StoredImages> stored_images() const override {
    std::optional<StoredImages> stored = stored_images_of(inner());
    if (!stored) return std::nullopt;
    stored->read_tensors = [this, read = stored->read_tensors](std::int64_t index, auto sample) {
      read(index, sample);
      read_target(index, sample);
    };
    return stored;
  }

  void cache(Communicator& group, std::optional<std::int64_t> limit_bytes) const override {
    DatasetAdapter::cache(group, limit_bytes);
    if (arrays_) arrays_->array().share(group);
  }

  std::string fingerprint() const override {
    const std::string samples = DatasetAdapter::fingerprint() + arrays_checksum_;
    Checksum content;
    content.add(std::as_bytes(std::span(samples)));
    for (std::int64_t index = 0, count = labels_ ? size() : 0; index < count; ++index) {
      const std::array label{labels_(index)};
      content.add(std::as_bytes(std::span(label)));
    }
    return fmt::format("{} of {} with checksum {}", counted(size(), "sample"),
                       shape_text(sample_shape()), content.text());
  }

 private:
  void read_target(std::int64_t index, std::span<const BufferView> sample) const {
    if (arrays_) return arrays_->read(index, sample.subspan(1));
    store_label(index, label_of(index), classes_, sample[1]);
  }

  SharedValues<std::string> ids_;
  std::int64_t classes_;
  /// At most one of these two is set.
  Targets labels_;
  std::optional<ArrayTargets> arrays_;
  std::string arrays_checksum_;
};

}  // namespace

DatasetPointer labelled(DatasetPointer samples, const readers::RawSplit& split,
                        const Schema& schema) {
  return std::make_shared<Labelled>(std::move(samples), split, schema);
}

}  // namespace halay
