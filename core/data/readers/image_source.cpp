#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/base/text.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/image_files.h"
#include "core/data/readers/readers.h"

// This file decides the size, channels, bit depth and background with which images are read.
namespace halay::readers {
namespace {

constexpr std::int64_t kLargestKeptSide = 256;

bool is_grey(const Image& image) {
  const std::vector<std::uint8_t>& pixels = image.pixels;
  for (std::size_t i = 0; image.shape[2] == 3 && i < pixels.size(); i += 3) {
    if (pixels[i] != pixels[i + 1] || pixels[i] != pixels[i + 2]) return false;
  }
  return true;
}

/// Chooses white, black or grey as the background for transparent images, whichever leaves the
/// fewest of them without contrast.
std::int64_t background_for(const std::vector<int>& brightnesses) {
  constexpr int kLeastContrast = 48;
  const auto without_contrast = [&](int background) {
    return std::count_if(brightnesses.begin(), brightnesses.end(), [&](int brightness) {
      return std::abs(brightness - background) < kLeastContrast;
    });
  };
  return std::min({255, 0, 128}, [&](int left, int right) {
    return without_contrast(left) < without_contrast(right);
  });
}

/// Chooses the samples' height and width. Small images keep their most common size. Large ones keep
/// their aspect ratio if nearly all share it, and are otherwise cropped to a square.
Shape size_for(const std::map<Shape, int>& sizes, const DataOptions& options, bool keeps_shape) {
  if (options.image_size > 0) return {options.image_size, options.image_size};
  Shape usual =
      std::max_element(sizes.begin(), sizes.end(), [](const auto& left, const auto& right) {
        return left.second < right.second;
      })->first;
  if (std::max(usual[0], usual[1]) <= kLargestKeptSide) return usual;
  const auto proportion = [](const Shape& size) {
    return static_cast<double>(size[0]) / static_cast<double>(size[1]);
  };
  int all = 0;
  int alike = 0;
  for (const auto& [size, count] : sizes) {
    all += count;
    if (std::abs(proportion(size) / proportion(usual) - 1) < 0.05) alike += count;
  }
  const std::int64_t side = options.large_image_size;
  if (!keeps_shape || 10 * alike < 9 * all || usual[0] == usual[1]) return {side, side};
  const std::int64_t shorter = std::min(usual[0], usual[1]);
  for (std::int64_t& extent : usual)
    extent = (extent * std::min(side, shorter) + shorter / 2) / shorter;
  return usual;
}

class ImageSource final : public Source {
 public:
  explicit ImageSource(ImageFilesPointer files) : files_(std::move(files)) {}

  std::int64_t size() const override { return files_->size(); }
  std::string fingerprint() const override { return files_->fingerprint(); }
  Digests digests(const Workers& workers) const override { return files_->digests(workers); }

  void fit(const Rows& rows, const DataOptions& options, const Workers& workers,
           Schema& schema) const override {
    workers.together([&] { schema.sample = shape_of_some(rows, options, schema); });
    if (schema.format > 1) inspect_images(rows, options, workers, schema);
    schema.computed_order = files_->has_index();
    double& fraction = schema.pixels.crop_fraction;
    if (options.crop_fraction > 0) fraction = options.crop_fraction;
    if (fraction == 0) fraction = options.usual_crop_fraction;
  }

  bool has_image_files() const override { return true; }

  DatasetPointer read_as(const Schema& schema) const override {
    const Shape& shape = schema.sample;
    if (shape.size() != 3 || (shape[2] != 1 && shape[2] != 3)) {
      reject_file(files_->root(), fmt::format("holds images, but the model takes samples of {}",
                                              shape_text(shape)));
    }
    return image_samples(files_, schema, fingerprint());
  }

 private:
  /// Chooses the sample shape from up to 512 images, which are spread evenly over `rows`.
  Shape shape_of_some(const Rows& rows, const DataOptions& options, const Schema& schema) const {
    const std::size_t count = std::min<std::size_t>(rows.size(), 512);
    std::map<Shape, int> sizes;
    bool grey = true;
    // Large images are slow to decode, so the loop stops early. A few of them decide the size.
    for (std::size_t index = 0, pixels = 0; index < count && pixels < 1U << 26U; ++index) {
      const std::size_t scattered = index * 521 % count;
      const Image image =
          files_->decode(rows[static_cast<std::int64_t>(scattered * rows.size() / count)],
                         [&](std::string_view bytes) {
                           return decode_image<std::uint8_t>(bytes, kLargestKeptSide + 1, schema);
                         });
      ++sizes[{image.shape[0], image.shape[1]}];
      grey = grey && is_grey(image);
      pixels += image.pixels.size();
    }
    Shape shape = size_for(sizes, options, schema.format > 1);
    shape.push_back(grey ? 1 : 3);
    return shape;
  }

  /// Decodes every image that could make the set need colour, 16 bits or a background, and updates
  /// `schema` to match.
  void inspect_images(const Rows& rows, const DataOptions& options, const Workers& workers,
                      Schema& schema) const {
    std::vector<int> brightnesses;
    double deep_white = 0;
    files_->inspect(rows, schema.sample[2] == 3, workers, [&](const ImageTraits& traits) {
      if (traits.has_colour) schema.sample[2] = 3;
      if (traits.is_transparent) brightnesses.push_back(traits.brightness);
      if (traits.is_deep) deep_white = std::max(deep_white, white_level_for(traits.peak));
    });
    if (deep_white > 0 && options.pixel_max > 0)
      deep_white = std::clamp<double>(options.pixel_max, 1, UINT16_MAX);
    // A background or white level that comes from the starting weights is kept if it suits this
    // data.
    PixelFormat& pixels = schema.pixels;
    if (pixels.ground < 0 && !brightnesses.empty()) pixels.ground = background_for(brightnesses);
    if (deep_white > kMostTimesWhite * static_cast<double>(pixels.deep_white))
      pixels.deep_white = std::llround(deep_white);
    pixels.white = pixels.deep_white > 0 ? static_cast<double>(pixels.deep_white) : UINT8_MAX;
    pixels.whole = true;
  }

  ImageFilesPointer files_;
};

}  // namespace

SourcePointer image_source(ImageFilesPointer files) {
  return std::make_shared<ImageSource>(std::move(files));
}

}  // namespace halay::readers
