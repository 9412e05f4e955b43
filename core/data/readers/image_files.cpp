#include "core/data/readers/image_files.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "core/data/readers/image_codec.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay::readers {
namespace {

constexpr std::int64_t kLargestKeptSide = 256;

Image load(const Path& path, std::int64_t least_side) {
  const std::string bytes = read_file(path, std::int64_t{1} << 30);
  try {
    return decode_image(bytes, least_side);
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

bool is_grey(const Image& image) {
  const std::vector<std::uint8_t>& pixels = image.pixels;
  for (std::size_t i = 0; image.shape[2] == 3 && i < pixels.size(); i += 3) {
    if (pixels[i] != pixels[i + 1] || pixels[i] != pixels[i + 2]) return false;
  }
  return true;
}

class ImageSamples final : public Dataset {
 public:
  ImageSamples(ImageFiles files, Shape shape)
      : files_(std::move(files)), shape_(std::move(shape)), elements_(element_count(shape_)) {}

  std::int64_t size() const override { return std::ssize(files_.names); }
  Shape sample_shape() const override { return shape_; }
  std::int64_t classes() const override { return 0; }
  std::string name_of(std::int64_t index) const override { return files_.names[index]; }

  /// Of the names alone, since the content may be terabytes.
  std::string fingerprint() const override {
    Checksum names;
    for (const std::string& name : files_.names) names.add(std::as_bytes(std::span(name)));
    return names.text();
  }

  double read(std::int64_t index, std::span<float> sample) const override {
    std::vector<std::uint8_t> fresh;
    const std::span pixels = pixels_of(index, fresh);
    std::transform(pixels.begin(), pixels.end(), sample.begin(),
                   [](std::uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    return 0;
  }

  void cache(Communicator& group, std::optional<std::int64_t> limit_bytes) const override {
    if (std::exchange(cache_tried_, true)) return;
    const std::int64_t bytes = size() * elements_;
    // A state for each image follows the pixels.
    if (limit_bytes) *limit_bytes += size();
    cache_ = share_on_host(group, bytes + size(), limit_bytes);
    if (group.rank() == 0) {
      log::info(fmt::format(
          "{} take {} MiB decoded, and are {}", counted(size(), "image"), divide_up(bytes, 1 << 20),
          cache_.data ? "cached once on each host" : "decoded ahead of each step"));
    }
  }

  std::int64_t cached_bytes() const override { return cache_.data ? size() * elements_ : 0; }

  void fill_cache(Communicator& group, int threads) const override {
    if (std::exchange(cache_filled_, true)) return;
    const Range own = share_of(cache_.data ? size() : 0, cache_.sharers, cache_.index);
    run_together(group, [&] {
      in_threads(own.size(), threads, [&](Range share) {
        std::vector<std::uint8_t> fresh;
        for (std::int64_t index = share.begin; index < share.end; ++index)
          pixels_of(own.begin + index, fresh);
      });
    });
  }

 private:
  enum class State : std::uint8_t { kEmpty, kFilling, kFull };

  /// From the cache, or else decoded into `fresh`, and cached if no other thread or rank is at it.
  std::span<const std::uint8_t> pixels_of(std::int64_t index,
                                          std::vector<std::uint8_t>& fresh) const {
    auto* const all = reinterpret_cast<std::uint8_t*>(cache_.data.get());
    const auto state = [&] {
      return std::atomic_ref(reinterpret_cast<State*>(all + size() * elements_)[index]);
    };
    if (all != nullptr && state().load() == State::kFull)
      return {all + index * elements_, static_cast<std::size_t>(elements_)};
    fresh.resize(elements_);
    decode(index, fresh);
    if (State empty = State::kEmpty;
        all != nullptr && state().compare_exchange_strong(empty, State::kFilling)) {
      std::copy(fresh.begin(), fresh.end(), all + index * elements_);
      state().store(State::kFull);
    }
    return fresh;
  }

  void decode(std::int64_t index, std::span<std::uint8_t> pixels) const {
    fit_image(load(files_.root / files_.names[index], std::max(shape_[0], shape_[1])), shape_,
              pixels);
  }

  ImageFiles files_;
  Shape shape_;
  std::int64_t elements_;
  mutable bool cache_tried_ = false;
  mutable bool cache_filled_ = false;
  mutable HostMemory cache_;
};

}  // namespace

Shape choose_image_shape(const ImageFiles& files, const DataOptions& options) {
  if (options.known) {
    const Shape& shape = options.known->sample;
    if (shape.size() == 3 && (shape[2] == 1 || shape[2] == 3)) return shape;
    reject_file(files.root,
                fmt::format("holds images, but the model takes samples of {}", shape_text(shape)));
  }
  const std::size_t count = std::min<std::size_t>(files.names.size(), 512);
  std::map<Shape, int> sizes;
  bool grey = true;
  // Large images take long, and their first few settle the size.
  for (std::size_t index = 0, pixels = 0; index < count && pixels < 1U << 26U; ++index) {
    const std::size_t scattered = index * 521 % count;
    const Image image = load(files.root / files.names[scattered * files.names.size() / count],
                             kLargestKeptSide + 1);
    ++sizes[{image.shape[0], image.shape[1]}];
    grey = grey && is_grey(image);
    pixels += image.pixels.size();
  }
  Shape shape =
      std::max_element(sizes.begin(), sizes.end(), [](const auto& left, const auto& right) {
        return left.second < right.second;
      })->first;
  if (std::max(shape[0], shape[1]) > kLargestKeptSide) shape.assign(2, options.large_image_size);
  if (options.image_size > 0) shape.assign(2, options.image_size);
  shape.push_back(grey ? 1 : 3);
  return shape;
}

DatasetPointer image_samples(ImageFiles files, Shape shape) {
  return std::make_shared<ImageSamples>(std::move(files), std::move(shape));
}

}  // namespace halay::readers
