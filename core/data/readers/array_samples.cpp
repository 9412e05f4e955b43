#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "core/data/dataset_views.h"
#include "core/data/readers/array_source.h"
#include "core/data/readers/readers.h"
#include "core/data/stored_images.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

template <class T>
class ArraySamples final : public Dataset, public HasStoredImages {
 public:
  ArraySamples(std::vector<T> values, Shape sample)
      : own_(std::move(values)), values_(own_), sample_(std::move(sample)) {}

  std::int64_t size() const override { return std::ssize(values_) / element_count(sample_); }
  Shape sample_shape() const override { return sample_; }
  std::int64_t classes() const override { return 0; }
  std::string fingerprint() const override { return Checksum().add(std::as_bytes(values_)).text(); }

  double read(std::int64_t index, std::span<float> sample) const override {
    const auto own = values_.subspan(index * sample.size(), sample.size());
    std::copy(own.begin(), own.end(), sample.begin());
    return 0;
  }

  /// Tables and arrays of wider types are held as floats, but their pixels are often whole numbers.
  std::optional<StoredImages> stored_images() const override {
    if (sample_.size() != 3) return std::nullopt;
    if (holds_only<std::uint8_t>()) return stored_as<std::uint8_t>();
    if (holds_only<std::uint16_t>()) return stored_as<std::uint16_t>();
    return std::nullopt;
  }

  /// Moves the values into memory that the host's ranks share. That only saves memory, so the limit
  /// does not apply.
  void cache(Communicator& group, std::optional<std::int64_t> /*limit_bytes*/) const override {
    if (std::exchange(cache_tried_, true)) return;
    shared_ = copy_to_host_memory(group, std::as_bytes(values_));
    if (!shared_) return;
    values_ = {reinterpret_cast<const T*>(shared_.get()), values_.size()};
    own_ = std::vector<T>();
  }

 private:
  /// Returns whether each value keeps its bits as a Level, which -0 does not.
  template <class Level>
  bool holds_only() const {
    return sizeof(T) == 1 || std::all_of(values_.begin(), values_.end(), [](float value) {
             return !std::signbit(value) && value <= std::numeric_limits<Level>::max() &&
                    static_cast<float>(static_cast<Level>(value)) == value;
           });
  }

  template <class Level>
  StoredImages stored_as() const {
    StoredImages stored(data_type_of<Level>());
    stored.read_tensors = [this](std::int64_t index, std::span<const BufferView> sample) {
      const std::span<Level> levels = sample[0].as<Level>();
      const auto own = values_.subspan(index * levels.size(), levels.size());
      std::transform(own.begin(), own.end(), levels.begin(),
                     [](T value) { return static_cast<Level>(value); });
    };
    return stored;
  }

  // `values_` points into either `own_` or `shared_`.
  mutable std::vector<T> own_;
  mutable std::shared_ptr<std::byte> shared_;
  mutable std::span<const T> values_;
  mutable bool cache_tried_ = false;
  Shape sample_;
};

class ScaledPixels final : public DatasetAdapter, public HasStoredImages {
 public:
  ScaledPixels(DatasetPointer images, double white)
      : DatasetAdapter(std::move(images)), white_(static_cast<float>(white)) {}

  double read(std::int64_t index, std::span<float> sample) const override {
    DatasetAdapter::read(index, sample);
    for (float& value : sample) value /= white_;
    return 0;
  }

  std::optional<StoredImages> stored_images() const override {
    std::optional<StoredImages> stored = stored_images_of(inner());
    if (!stored) return std::nullopt;
    for (float& value : stored->table) value /= white_;
    return stored;
  }

 private:
  float white_;
};

/// Divides each image by the white that its own values suggest.
class EachScaled final : public DatasetAdapter {
 public:
  EachScaled(DatasetPointer images, std::function<double(const ValueRange&)> white_of)
      : DatasetAdapter(std::move(images)), white_of_(std::move(white_of)) {}

  double read(std::int64_t index, std::span<float> sample) const override {
    DatasetAdapter::read(index, sample);
    ValueRange range;
    range.add(sample);
    const auto white = static_cast<float>(white_of_(range));
    for (float& value : sample) value /= white;
    return 0;
  }

 private:
  std::function<double(const ValueRange&)> white_of_;
};

/// Pixels come either as whole numbers or as fractions of 1. The schema's saved white applies,
/// unless floats of this `range` have the other form.
double white_for_floats(const PixelFormat& pixels, const ValueRange& range) {
  if (pixels.white == 0) return range.is_of_bytes() ? 255 : 1;
  if (!pixels.whole)
    return pixels.white == 1 && range.whole && range.is_of_bytes() ? 255 : pixels.white;
  return !range.whole && range.least >= 0 && range.most <= 1 ? 1 : pixels.white;
}

class ArraySource final : public Source {
 public:
  explicit ArraySource(PlainSamples plain)
      : samples_(std::move(plain.samples)),
        is_integer_(plain.is_integer),
        is_bytes_(plain.is_bytes),
        digests_(std::move(plain.digests)),
        ranges_(std::move(plain.ranges)) {}

  std::int64_t size() const override { return samples_->size(); }
  std::string fingerprint() const override { return samples_->fingerprint(); }
  Digests digests(const Workers& /*workers*/) const override {
    return digests_.empty() ? digests_of(*samples_) : digests_;
  }

  void fit(const Rows& rows, const DataOptions& options, const Workers& /*workers*/,
           Schema& schema) const override {
    schema.sample = samples_->sample_shape();
    schema.computed_order = !digests_.empty();
    PixelFormat& pixels = schema.pixels;
    pixels.crop_fraction = 0;
    if (schema.sample.size() != 3 || schema.format == 1) return;
    const ValueRange range = is_bytes_ ? ValueRange{0, 255} : range_of(rows);
    const float peak = std::max(range.most, -range.least);
    if (pixels.white > 0 && peak <= kMostTimesWhite * white_for(pixels)) return;
    pixels.white = is_integer_ || range.is_of_bytes() || peak > 255 ? white_level_for(peak) : 1;
    if (options.pixel_max > 0) pixels.white = options.pixel_max;
    pixels.whole = range.whole && (pixels.white > 1 || options.pixel_max > 0);
    if (pixels.white > UINT8_MAX && pixels.white <= UINT16_MAX)
      pixels.deep_white = std::llround(pixels.white);
  }

  DatasetPointer read_as(const Schema& schema) const override {
    const double white = samples_->sample_shape().size() == 3 ? white_for(schema.pixels) : 1;
    if (samples_->sample_shape().size() == 3 && schema.pixels.white > 1) require_in_range(white);
    return white == 1 ? samples_ : std::make_shared<ScaledPixels>(samples_, white);
  }

  DatasetPointer read_each_as(const Schema& schema) const override {
    if (is_integer_ || samples_->sample_shape().size() != 3) return read_as(schema);
    if (schema.pixels.white > 1) require_in_range(schema.pixels.white);
    return std::make_shared<EachScaled>(samples_,
                                        [pixels = schema.pixels](const ValueRange& range) {
                                          return white_for_floats(pixels, range);
                                        });
  }

 private:
  ValueRange range_of(const auto& rows) const {
    ValueRange range;
    std::vector<float> sample(ranges_.empty() ? element_count(samples_->sample_shape()) : 0);
    for (const std::int64_t row : rows) {
      if (ranges_.empty()) {
        samples_->read(row, sample);
        range.add(sample);
      } else {
        range.add(std::array{ranges_[row].least, ranges_[row].most});
        range.whole = range.whole && ranges_[row].whole;
      }
    }
    return range;
  }

  /// Throws if every image is far brighter than `white`, which means that the file has a different
  /// bit depth. A few bright images are accepted.
  void require_in_range(double white) const {
    for (std::int64_t row = 0; row < size(); ++row) {
      if (range_of(std::array{row}).most <= kMostTimesWhite * white) return;
    }
    throw InputError(
        fmt::format("every image has values far above {:g}, which the model takes for white; give "
                    "--pixel-max the value that is white in these",
                    white));
  }

  /// Returns the pixel value that is scaled to 1.
  double white_for(const PixelFormat& pixels) const {
    const bool expects_fractions = pixels.white == 1 && !pixels.whole;
    if (is_integer_) return pixels.white == 0 || expects_fractions ? 255 : pixels.white;
    if (pixels.white > 0 && pixels.white != 1 && !pixels.whole) return pixels.white;
    return white_for_floats(pixels, range_of(all_rows(size())));
  }

  DatasetPointer samples_;
  bool is_integer_;
  bool is_bytes_;
  Digests digests_;
  SharedValues<ValueRange> ranges_;
};

}  // namespace

void ValueRange::add(std::span<const float> values) {
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
    whole = whole && value == std::floor(value);
  }
}

SourcePointer array_source(PlainSamples samples) {
  return std::make_shared<ArraySource>(std::move(samples));
}

DatasetPointer array_samples(std::vector<float> values, Shape sample) {
  return std::make_shared<ArraySamples<float>>(std::move(values), std::move(sample));
}

SourcePointer array_source(std::vector<std::uint8_t> values, Shape sample) {
  return array_source(
      {std::make_shared<ArraySamples<std::uint8_t>>(std::move(values), std::move(sample)), true,
       true});
}

SourcePointer array_source(std::vector<float> values, Shape sample, bool is_integer) {
  return array_source({array_samples(std::move(values), std::move(sample)), is_integer});
}

double white_level_for(double peak) {
  return std::max(std::exp2(std::ceil(std::log2(peak + 1))) - 1, 255.0);
}

Shape as_square_image(std::int64_t values, const Path& path) {
  for (const std::int64_t channels : {1, 3}) {
    const std::int64_t side = std::llround(std::sqrt(values / channels));
    if (side * side * channels == values) return {side, side, channels};
  }
  reject_file(
      path, fmt::format("has {} in a row, which make no square image; for a table, use --model mlp",
                        counted(values, "value")));
}

}  // namespace halay::readers
