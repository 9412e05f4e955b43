#include "core/data/dataset.h"

#include <algorithm>

#include "core/base/range.h"
#include "core/base/text.h"
#include "core/data/sampler.h"

namespace halay {
namespace {

class Subset final : public Dataset {
 public:
  Subset(DatasetPointer whole, std::span<const std::int64_t> indices)
      : whole_(std::move(whole)), indices_(indices.begin(), indices.end()) {
    std::sort(indices_.begin(), indices_.end());
  }

  std::int64_t size() const override { return std::ssize(indices_); }
  Shape sample_shape() const override { return whole_->sample_shape(); }
  std::int64_t classes() const override { return whole_->classes(); }

  std::int32_t read(std::int64_t index, std::span<float> sample) const override {
    return whole_->read(indices_[index], sample);
  }

  std::string fingerprint() const override {
    return fmt::format("{} out of {}", size(), whole_->fingerprint());
  }

 private:
  DatasetPointer whole_;
  std::vector<std::int64_t> indices_;
};

}  // namespace

std::string Dataset::fingerprint() const {
  return fmt::format("{} of {}", counted(size(), "sample"), shape_text(sample_shape()));
}

DataSplits hold_out_tenth(const DatasetPointer& all) {
  const std::vector<std::int64_t> order =
      permutation(all->size(), Random(0, RandomPurpose::kHoldOut));
  const std::size_t test_samples = std::max<std::size_t>(order.size() / 10, 1);
  return {
      .train = std::make_shared<Subset>(all, std::span(order).first(order.size() - test_samples)),
      .test = std::make_shared<Subset>(all, std::span(order).last(test_samples)),
      .held_out = true};
}

}  // namespace halay
