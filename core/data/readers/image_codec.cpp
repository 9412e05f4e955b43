#include "core/data/readers/image_codec.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/base/files.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

StoredImage decode_stored(std::string_view bytes, std::int64_t least_side) {
  if (is_image(bytes))
    return bytes[1] == 'P' ? decode_png(bytes) : StoredImage{decode_jpeg(bytes, least_side)};
  const std::string kind = recognize_stray_file(bytes);
  throw InputError("is not a JPEG or PNG image" +
                   (kind.empty() ? "; convert or remove it" : ": it is " + kind));
}

/// Reads the values of a stored image, whether they have 8 or 16 bits.
class StoredPixels {
 public:
  explicit StoredPixels(const StoredImage& image)
      : bytes_(image.bytes.pixels),
        width_(image.is_deep ? 2 : 1),
        channels_(image.bytes.shape[2] / width_) {}

  std::int64_t count() const { return std::ssize(bytes_) / (channels_ * width_); }
  std::int64_t colours() const { return channels_ < 3 ? 1 : 3; }
  bool has_alpha() const { return channels_ % 2 == 0; }
  double full() const { return width_ == 2 ? UINT16_MAX : UINT8_MAX; }

  int at(std::int64_t pixel, std::int64_t channel) const {
    const std::uint8_t* value = &bytes_[(pixel * channels_ + channel) * width_];
    return width_ == 2 ? value[0] * 256 + value[1] : value[0];
  }
  double opacity(std::int64_t pixel) const {
    return has_alpha() ? at(pixel, channels_ - 1) / full() : 1;
  }

 private:
  std::span<const std::uint8_t> bytes_;
  std::int64_t width_;
  std::int64_t channels_;
};

}  // namespace

template <class Pixel>
void BasicImage<Pixel>::allocate(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height * width > 1 << 28)
    throw InputError(fmt::format("is {}x{}, beyond the limit of 2^28 pixels", width, height));
  shape = {height, width, channels};
  pixels.resize(element_count(shape));
}
template struct BasicImage<std::uint8_t>;
template struct BasicImage<std::uint16_t>;

bool is_image(std::string_view start) {
  return start.starts_with("\xFF\xD8\xFF") || start.starts_with("\x89PNG");
}

template <class Pixel>
BasicImage<Pixel> decode_image(std::string_view bytes, std::int64_t least_side,
                               const Schema& schema) {
  StoredImage stored = decode_stored(bytes, least_side);
  // Data format 1 ignores a PNG's orientation and its alpha channel.
  if (schema.format > 1) stored.bytes = turned_upright(std::move(stored.bytes), stored.orientation);
  const StoredPixels from(stored);
  constexpr bool kIsDeep = sizeof(Pixel) == 2;
  if constexpr (!kIsDeep) {
    if (!stored.is_deep && !from.has_alpha()) return std::move(stored.bytes);
  }
  const double white = kIsDeep ? static_cast<double>(schema.pixels.deep_white) : UINT8_MAX;
  const double factor = kIsDeep && stored.is_deep ? 1 : white / from.full();
  const double background = schema.pixels.ground < 0
                                ? white
                                : white * static_cast<double>(schema.pixels.ground) / UINT8_MAX;
  BasicImage<Pixel> image;
  image.allocate(stored.bytes.shape[0], stored.bytes.shape[1], from.colours());
  Pixel* value = image.pixels.data();
  for (std::int64_t pixel = 0; pixel < from.count(); ++pixel) {
    const double opacity = schema.format > 1 ? from.opacity(pixel) : 1;
    for (std::int64_t colour = 0; colour < from.colours(); ++colour) {
      *value++ = static_cast<Pixel>(
          std::lround(opacity * factor * from.at(pixel, colour) + (1 - opacity) * background));
    }
  }
  return image;
}
template Image decode_image(std::string_view, std::int64_t, const Schema&);
template DeepImage decode_image(std::string_view, std::int64_t, const Schema&);

ImageTraits inspect_image(std::string_view bytes) {
  constexpr std::int64_t kSideThatShowsColour = 64;
  const StoredImage stored = decode_stored(bytes, kSideThatShowsColour);
  const StoredPixels from(stored);
  ImageTraits traits{.is_deep = stored.is_deep};
  double brightness_sum = 0;
  double area = 0;
  for (std::int64_t pixel = 0; pixel < from.count(); ++pixel) {
    const double opacity = from.opacity(pixel);
    traits.is_transparent = traits.is_transparent || opacity < 1;
    for (std::int64_t colour = 0; opacity > 0 && colour < from.colours(); ++colour) {
      const int value = from.at(pixel, colour);
      traits.has_colour = traits.has_colour || value != from.at(pixel, 0);
      traits.peak = std::max(traits.peak, static_cast<std::uint16_t>(value));
      brightness_sum += opacity * value;
      area += opacity;
    }
  }
  if (area > 0)
    traits.brightness =
        static_cast<std::uint8_t>(UINT8_MAX * brightness_sum / (area * from.full()));
  return traits;
}

int exif_orientation(std::string_view segment) {
  if (!segment.starts_with(std::string_view("Exif\0\0", 6))) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  // By default libexif repairs what it has read, by adding and converting entries.
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), reinterpret_cast<const unsigned char*>(segment.data()),
                      static_cast<unsigned>(segment.size()));
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Image turned_upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool transpose = orientation >= 5;
  const bool flip_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flip_columns =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const Shape& from = image.shape;
  Image result;
  result.allocate(from[transpose ? 1 : 0], from[transpose ? 0 : 1], from[2]);
  for (std::int64_t y = 0; y < from[0]; ++y) {
    for (std::int64_t x = 0; x < from[1]; ++x) {
      const std::int64_t source =
          (flip_rows ? from[0] - 1 - y : y) * from[1] + (flip_columns ? from[1] - 1 - x : x);
      std::copy_n(&image.pixels[source * from[2]], from[2],
                  &result.pixels[(transpose ? x * from[0] + y : y * from[1] + x) * from[2]]);
    }
  }
  return result;
}

}  // namespace halay::readers
