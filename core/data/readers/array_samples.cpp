#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "core/data/readers/readers.h"

namespace halay::readers {
namespace {

template <class T>
class ArraySamples final : public Dataset {
 public:
  ArraySamples(std::vector<T> values, Shape sample, bool pixels)
      : own_(std::move(values)),
        values_(own_),
        sample_(std::move(sample)),
        divisor_(pixels ? 255 : 1) {}

  std::int64_t size() const override { return std::ssize(values_) / element_count(sample_); }
  Shape sample_shape() const override { return sample_; }
  std::int64_t classes() const override { return 0; }
  std::string fingerprint() const override { return Checksum().add(std::as_bytes(values_)).text(); }

  double read(std::int64_t index, std::span<float> sample) const override {
    const auto own = values_.subspan(index * sample.size(), sample.size());
    std::transform(own.begin(), own.end(), sample.begin(),
                   [divisor = divisor_](T value) { return static_cast<float>(value) / divisor; });
    return 0;
  }

  /// To share them only frees memory, so no limit applies.
  void cache(Communicator& group, std::optional<std::int64_t> /*limit_bytes*/) const override {
    if (std::exchange(cache_tried_, true)) return;
    const HostMemory memory = share_on_host(group, std::ssize(std::as_bytes(values_)), {});
    const std::span shared(reinterpret_cast<T*>(memory.data.get()), values_.size());
    if (memory.sharers > 1 && memory.index == 0)
      std::copy(values_.begin(), values_.end(), shared.begin());
    group.barrier();
    if (memory.sharers == 1) return;
    shared_ = memory.data;
    values_ = shared;
    own_ = std::vector<T>();
  }

 private:
  // `values_` lies in one of the other two.
  mutable std::vector<T> own_;
  mutable std::shared_ptr<std::byte> shared_;
  mutable std::span<const T> values_;
  mutable bool cache_tried_ = false;
  Shape sample_;
  float divisor_;
};

}  // namespace

DatasetPointer array_samples(std::vector<std::uint8_t> values, Shape sample, bool pixels) {
  return std::make_shared<ArraySamples<std::uint8_t>>(std::move(values), std::move(sample), pixels);
}

DatasetPointer array_samples(std::vector<float> values, Shape sample, bool pixels) {
  return std::make_shared<ArraySamples<float>>(std::move(values), std::move(sample), pixels);
}

bool looks_like_pixels(std::span<const float> values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  return *least >= 0 && *most > 2 && *most <= 255;
}

Shape as_square_image(std::int64_t values, const Path& path) {
  for (const std::int64_t channels : {1, 3}) {
    const std::int64_t side = std::llround(std::sqrt(values / channels));
    if (side * side * channels == values) return {side, side, channels};
  }
  reject_file(
      path,
      fmt::format(
          "has {} in a row, which make no square image; for a table, describe a model in a file",
          counted(values, "value")));
}

}  // namespace halay::readers
