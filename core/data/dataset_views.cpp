#include "core/data/dataset_views.h"

#include <algorithm>
#include <numeric>

#include "core/base/random.h"
#include "core/base/text.h"
#include "core/data/stored_images.h"
#include "halay/base/errors.h"
#include "halay/base/range.h"
#include "halay/data/sampler.h"

namespace halay {
namespace {

class Normalized final : public DatasetAdapter, public HasStoredImages {
 public:
  Normalized(DatasetPointer images, const Normalization& by_channel)
      : DatasetAdapter(std::move(images)) {
    const Shape shape = sample_shape();
    for (std::int64_t i = 0; i < element_count(shape) / shape[0]; ++i) {
      by_column_.mean.push_back(by_channel.mean[i % shape.back()]);
      by_column_.deviation.push_back(by_channel.deviation[i % shape.back()]);
    }
  }

  double read(std::int64_t index, std::span<float> sample) const override {
    const double label = DatasetAdapter::read(index, sample);
    normalize(sample);
    return label;
  }

  void read_cropped(std::int64_t index, const Random& random,
                    std::span<const BufferView> sample) const override {
    inner().read_cropped(index, random, sample);
    normalize(sample[0].as<float>());
  }

  std::optional<StoredImages> stored_images() const override {
    std::optional<StoredImages> stored = stored_images_of(inner());
    if (!stored) return std::nullopt;
    const std::vector<float> plain = std::move(stored->table);
    const std::int64_t levels = stored->levels();
    stored->table.assign(levels * sample_shape().back(), 0);
    for (std::int64_t i = 0; i < std::ssize(stored->table); ++i)
      stored->table[i] = normalize(plain[i % plain.size()], i / levels);
    return stored;
  }

 private:
  void normalize(std::span<float> sample) const {
    const std::size_t width = by_column_.mean.size();
    for (std::size_t row = 0; row < sample.size(); row += width) {
      for (std::size_t i = 0; i < width; ++i) sample[row + i] = normalize(sample[row + i], i);
    }
  }

  float normalize(float value, std::size_t column) const {
    return (value - by_column_.mean[column]) / by_column_.deviation[column];
  }

  /// The channels' values are repeated across an image's row, which lets the loop vectorise.
  Normalization by_column_;
};

class Subset final : public DatasetAdapter, public HasStoredImages {
 public:
  Subset(DatasetPointer whole, Rows indices)
      : DatasetAdapter(std::move(whole)), indices_(std::move(indices)) {}

  std::int64_t size() const override { return std::ssize(indices_); }
  double read(std::int64_t index, std::span<float> sample) const override {
    return DatasetAdapter::read(indices_[index], sample);
  }
  double label_of(std::int64_t index) const override { return inner().label_of(indices_[index]); }
  std::vector<TensorSpec> tensors() const override { return inner().tensors(); }
  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    inner().read_tensors(indices_[index], sample);
  }
  void read_cropped(std::int64_t index, const Random& random,
                    std::span<const BufferView> sample) const override {
    inner().read_cropped(indices_[index], random, sample);
  }
  std::optional<std::string> id_of(std::int64_t index) const override {
    return inner().id_of(indices_[index]);
  }
  std::string fingerprint() const override {
    return fmt::format("{} out of {}", size(), DatasetAdapter::fingerprint());
  }
  std::string name_of(std::int64_t index) const override {
    return DatasetAdapter::name_of(indices_[index]);
  }

  std::optional<StoredImages> stored_images() const override {
    std::optional<StoredImages> stored = stored_images_of(inner());
    if (!stored) return std::nullopt;
    stored->read_tensors = [this, read = stored->read_tensors](std::int64_t index, auto sample) {
      read(indices_[index], sample);
    };
    return stored;
  }

 private:
  Rows indices_;
};

DatasetPointer unsorted_subset(DatasetPointer whole, std::span<const std::int64_t> indices) {
  std::vector<std::int64_t> sorted(indices.begin(), indices.end());
  std::sort(sorted.begin(), sorted.end());
  Rows rows;
  for (const std::int64_t row : sorted) rows.push_back(row);
  return std::make_shared<Subset>(std::move(whole), std::move(rows));
}

DataSplits fold_of(const DatasetPointer& all, std::int64_t folds,
                   const std::vector<std::int64_t>& train, const std::vector<std::int64_t>& test) {
  if (train.empty() || all->size() < folds) {
    throw InputError(fmt::format("{} are too few to train on and to validate with, in {} parts",
                                 counted(all->size(), "sample"), folds));
  }
  return {unsorted_subset(all, train), unsorted_subset(all, test), true};
}

}  // namespace

DataSplits stratified_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold) {
  std::vector<std::int64_t> order = permutation(all->size(), Random(0, RandomPurpose::kFolds));
  std::vector<double> labels(order.size());
  for (std::int64_t index = 0; all->classes() > 0 && index < all->size(); ++index)
    labels[index] = all->label_of(index);
  std::stable_sort(order.begin(), order.end(), [&](std::int64_t left, std::int64_t right) {
    return labels[left] < labels[right];
  });
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> test;
  for (std::int64_t place = 0; place < all->size(); ++place)
    (place % folds == fold ? test : train).push_back(order[place]);
  return fold_of(all, folds, train, test);
}

DataSplits contiguous_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold,
                           std::int64_t overlap) {
  const Range part = share_of(all->size(), folds, fold);
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> test;
  for (std::int64_t index = 0; index < all->size(); ++index) {
    if (index >= part.begin && index < part.end) test.push_back(index);
    if (index < part.begin - overlap || index >= part.end + overlap) train.push_back(index);
  }
  return fold_of(all, folds, train, test);
}

DatasetPointer normalized(DatasetPointer images, const Normalization& normalization) {
  if (!images || normalization.mean.empty()) return images;
  return std::make_shared<Normalized>(std::move(images), normalization);
}

DatasetPointer subset(DatasetPointer whole, Rows rows) {
  if (rows.size() == whole->size()) return whole;
  return std::make_shared<Subset>(std::move(whole), std::move(rows));
}

DataSplits hold_out_by_place(const DatasetPointer& all, bool shuffle) {
  std::vector<std::int64_t> order = permutation(all->size(), Random(0, RandomPurpose::kHoldOut));
  if (!shuffle) std::iota(order.begin(), order.end(), 0);
  const std::size_t test_samples = std::max<std::size_t>(order.size() / 10, 1);
  return {.train = unsorted_subset(all, std::span(order).first(order.size() - test_samples)),
          .test = unsorted_subset(all, std::span(order).last(test_samples)),
          .held_out = true};
}

}  // namespace halay
