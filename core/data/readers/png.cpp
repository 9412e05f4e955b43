#include <png.h>

#include <csetjmp>
#include <string>

#include "core/data/readers/image_codec.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// libpng reports errors with longjmp, which skips destructors. So every object that has a
/// destructor is a member of this class, and not a local variable.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0)
      throw InputError("the image is cut off or damaged: " + cause_);
    png_set_read_fn(png_, this, read);
    png_read_info(png_, info_);
    const std::uint64_t stored_bytes =
        std::uint64_t{png_get_rowbytes(png_, info_)} * png_get_image_height(png_, info_);
    // Gamma correction stays off, because the model should see the stored values.
    png_set_expand(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    // Deflate compresses at most 1032 to 1, so a smaller file cannot hold the image that it claims.
    if (stored_bytes / 1032 > unread_.size()) png_error(png_, "the file ends early");
    const int value_bytes = png_get_bit_depth(png_, info_) / 8;
    image_.allocate(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                    std::int64_t{png_get_channels(png_, info_)} * value_bytes);
    for (std::int64_t row = 0; row < passes * image_.shape[0]; ++row) {
      png_read_row(png_, &image_.pixels[row % image_.shape[0] * image_.shape[1] * image_.shape[2]],
                   nullptr);
    }
    png_read_end(png_, info_);
    return {std::move(image_), value_bytes == 2, orientation()};
  }

 private:
  int orientation() const {
    png_uint_32 size = 0;
    png_bytep tiff = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &tiff) == 0) return 1;
    return exif_orientation(std::string("Exif\0\0", 6).append(tiff, tiff + size));
  }

  static void fail(png_structp png, png_const_charp cause) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_ = cause;
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep target, std::size_t bytes) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (bytes > unread.size()) png_error(png, "the file ends early");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(target), bytes));
  }

  std::string_view unread_;
  std::string cause_;
  Image image_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace halay::readers
