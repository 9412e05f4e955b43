#include "core/data/dataset.h"

#include <algorithm>
#include <numeric>

#include "core/base/range.h"
#include "core/base/text.h"
#include "core/data/sampler.h"

namespace halay {
namespace {

class Normalized final : public DatasetAdapter {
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
    const std::size_t width = by_column_.mean.size();
    for (std::size_t row = 0; row < sample.size(); row += width) {
      for (std::size_t i = 0; i < width; ++i)
        sample[row + i] = (sample[row + i] - by_column_.mean[i]) / by_column_.deviation[i];
    }
    return label;
  }

 private:
  /// Repeated across an image's row, which lets the loop vectorise.
  Normalization by_column_;
};

class Subset final : public DatasetAdapter {
 public:
  Subset(DatasetPointer whole, std::span<const std::int64_t> indices)
      : DatasetAdapter(std::move(whole)), indices_(indices.begin(), indices.end()) {
    std::sort(indices_.begin(), indices_.end());
  }

  std::int64_t size() const override { return std::ssize(indices_); }
  double read(std::int64_t index, std::span<float> sample) const override {
    return DatasetAdapter::read(indices_[index], sample);
  }
  std::string fingerprint() const override {
    return fmt::format("{} out of {}", size(), DatasetAdapter::fingerprint());
  }
  std::string name_of(std::int64_t index) const override {
    return DatasetAdapter::name_of(indices_[index]);
  }

 private:
  std::vector<std::int64_t> indices_;
};

}  // namespace

std::string Dataset::fingerprint() const {
  return fmt::format("{} of {}", counted(size(), "sample"), shape_text(sample_shape()));
}

DatasetPointer normalized(DatasetPointer images, const Normalization& normalization) {
  if (!images || normalization.mean.empty()) return images;
  return std::make_shared<Normalized>(std::move(images), normalization);
}

DataSplits hold_out_tenth(const DatasetPointer& all, bool shuffle) {
  std::vector<std::int64_t> order = permutation(all->size(), Random(0, RandomPurpose::kHoldOut));
  if (!shuffle) std::iota(order.begin(), order.end(), 0);
  const std::size_t test_samples = std::max<std::size_t>(order.size() / 10, 1);
  return {
      .train = std::make_shared<Subset>(all, std::span(order).first(order.size() - test_samples)),
      .test = std::make_shared<Subset>(all, std::span(order).last(test_samples)),
      .held_out = true};
}

}  // namespace halay
