#include "core/data/readers/image_files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/host_memory.h"
#include "core/data/readers/image_codec.h"
#include "core/data/resized_crop.h"
#include "core/data/stored_images.h"
#include "halay/comm/agreement.h"

namespace halay::readers {
namespace {

template <class Pixel>
class ImageSamples final : public Dataset, public HasStoredImages {
 public:
  ImageSamples(ImageFilesPointer files, Schema schema, std::string fingerprint)
      : files_(std::move(files)),
        schema_(std::move(schema)),
        fingerprint_(std::move(fingerprint)),
        elements_(element_count(schema_.sample)),
        white_(sizeof(Pixel) == 1 ? UINT8_MAX : static_cast<float>(schema_.pixels.deep_white)) {}

  std::int64_t size() const override { return files_->size(); }
  Shape sample_shape() const override { return schema_.sample; }
  std::int64_t classes() const override { return 0; }
  std::string name_of(std::int64_t index) const override { return files_->name_of(index); }
  std::string fingerprint() const override { return fingerprint_; }

  double read(std::int64_t index, std::span<float> sample) const override {
    std::vector<Pixel> fresh;
    scale(pixels_of(index, fresh), sample);
    return 0;
  }

  void read_cropped(std::int64_t index, const Random& random,
                    std::span<const BufferView> sample) const override {
    // The smallest crop has about a quarter of the side, and must still have the sample's detail.
    const Shape& shape = schema_.sample;
    const BasicImage<Pixel> image = decode_whole(index, 2 * std::max(shape[0], shape[1]));
    std::vector<Pixel> pixels(elements_);
    cut(image, ResizedCrop::random(image.shape, shape, random), pixels);
    scale(pixels, sample[0].as<float>());
  }

  std::optional<StoredImages> stored_images() const override {
    StoredImages stored(data_type_of<Pixel>());
    for (float& level : stored.table) level /= white_;
    stored.read_tensors = [this](std::int64_t index, std::span<const BufferView> sample) {
      std::vector<Pixel> fresh;
      const std::span pixels = pixels_of(index, fresh);
      std::copy(pixels.begin(), pixels.end(), sample[0].as<Pixel>().begin());
    };
    return stored;
  }

  void cache(Communicator& group, std::optional<std::int64_t> limit_bytes) const override {
    if (std::exchange(cache_tried_, true)) return;
    const std::int64_t bytes = decoded_bytes();
    // The cache holds one State byte for each image after the pixels. The limit leaves those out.
    if (limit_bytes) *limit_bytes += size();
    cache_ = share_on_host(group, bytes + size(), limit_bytes);
    if (group.rank() == 0) {
      log::info(fmt::format(
          "{} take {} MiB decoded, and are {}", counted(size(), "image"), divide_up(bytes, 1 << 20),
          cache_.data ? "cached once on each host" : "decoded ahead of each step"));
    }
  }

  std::int64_t cached_bytes() const override { return cache_.data ? decoded_bytes() : 0; }

  void fill_cache(Communicator& group, int threads) const override {
    // Indexed data is too large to go through before the first step.
    if (std::exchange(cache_filled_, true) || files_->has_index()) return;
    const Range own = share_of(cache_.data ? size() : 0, cache_.sharers, cache_.index);
    run_together(group, [&] {
      in_threads(own.size(), threads, [&](Range share) {
        std::vector<Pixel> fresh;
        for (std::int64_t index = share.begin; index < share.end; ++index)
          pixels_of(own.begin + index, fresh);
      });
    });
  }

 private:
  enum class State : std::uint8_t { kEmpty, kFilling, kFull };

  std::int64_t decoded_bytes() const { return size() * elements_ * std::int64_t{sizeof(Pixel)}; }

  /// Returns the image's pixels from the cache, or else decodes them into `fresh`. It then caches
  /// them, unless another thread or rank is already doing so.
  std::span<const Pixel> pixels_of(std::int64_t index, std::vector<Pixel>& fresh) const {
    auto* const all = reinterpret_cast<Pixel*>(cache_.data.get());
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

  void scale(std::span<const Pixel> pixels, std::span<float> sample) const {
    std::transform(pixels.begin(), pixels.end(), sample.begin(),
                   [white = white_](Pixel pixel) { return static_cast<float>(pixel) / white; });
  }

  BasicImage<Pixel> decode_whole(std::int64_t index, std::int64_t least_side) const {
    return files_->decode(index, [&](std::string_view bytes) {
      return decode_image<Pixel>(bytes, least_side, schema_);
    });
  }

  void cut(const BasicImage<Pixel>& image, const ResizedCrop& crop, std::span<Pixel> pixels) const {
    const Shape& shape = schema_.sample;
    fit_image<Pixel>(
        {{shape[0], shape[1], image.shape[2]}, crop.apply<Pixel>(image.pixels, image.shape)}, shape,
        pixels);
  }

  void decode(std::int64_t index, std::span<Pixel> pixels) const {
    const Shape& shape = schema_.sample;
    const double fraction = schema_.pixels.crop_fraction;
    if (fraction == 0)
      return fit_image(decode_whole(index, std::max(shape[0], shape[1])), shape, pixels);
    // torchvision decodes every pixel, and a deployed model is given what it makes of them.
    const BasicImage<Pixel> image = decode_whole(index, 0);
    cut(image, ResizedCrop::central(image.shape, shape, fraction), pixels);
  }

  ImageFilesPointer files_;
  Schema schema_;
  std::string fingerprint_;
  std::int64_t elements_;
  float white_;
  mutable bool cache_tried_ = false;
  mutable bool cache_filled_ = false;
  mutable HostMemory cache_;
};

}  // namespace

void ImageFiles::inspect(const Rows& rows, bool is_coloured, const Workers& workers,
                         const std::function<void(const ImageTraits&)>& visit) const {
  const std::vector<std::uint64_t> all = workers.map(rows.size(), [&](std::int64_t place) {
    const std::int64_t row = rows[place];
    return std::bit_cast<std::uint64_t>(is_coloured && is_jpeg(row) ? ImageTraits()
                                                                    : decode(row, inspect_image));
  });
  for (const std::uint64_t bits : all) visit(std::bit_cast<ImageTraits>(bits));
}

std::uint64_t digest_of_image(
    std::int64_t bytes, const std::function<void(std::int64_t, std::span<std::byte>)>& read_at) {
  constexpr std::int64_t kEndBytes = 4096;
  const std::array size{bytes};
  std::array<std::byte, kEndBytes> buffer{};
  const std::span end = std::span(buffer).first(std::min(kEndBytes, bytes));
  Checksum content;
  read_at(0, end);
  content.add(std::as_bytes(std::span(size))).add(end);
  if (bytes <= kEndBytes) return content.value();
  read_at(bytes - kEndBytes, end);
  return content.add(end).value();
}

std::uint64_t digest_of_image(const File& file, Range bytes) {
  return digest_of_image(bytes.size(), [&](std::int64_t at, std::span<std::byte> end) {
    file.read_at(bytes.begin + at, end);
  });
}

DatasetPointer image_samples(ImageFilesPointer files, const Schema& schema,
                             std::string fingerprint) {
  if (schema.pixels.deep_white > 0) {
    return std::make_shared<ImageSamples<std::uint16_t>>(std::move(files), schema,
                                                         std::move(fingerprint));
  }
  return std::make_shared<ImageSamples<std::uint8_t>>(std::move(files), schema,
                                                      std::move(fingerprint));
}

}  // namespace halay::readers
