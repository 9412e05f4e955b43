#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
// jpeglib.h needs <cstdio> to be included first.
#include <jpeglib.h>
// jerror.h needs jpeglib.h to be included first.
#include <jerror.h>

#include "core/data/readers/image_codec.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// libjpeg reports errors with longjmp, which skips destructors. So every object that has a
/// destructor is a member of this class, and not a local variable.
class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    // For a truncated file, libjpeg only warns and paints the rest grey. So most warnings are
    // treated as errors.
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      const int code = jpeg->err->msg_code;
      const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                            code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless) fail(jpeg);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Image decode(std::string_view bytes, std::int64_t least_side) {
    if (setjmp(escape_) != 0) {
      std::array<char, JMSG_LENGTH_MAX> cause{};
      errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), cause.data());
      throw InputError(std::string("the image is cut off or damaged: ") + cause.data());
    }
    start(bytes, least_side);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = &image_.pixels[jpeg_.output_scanline * image_.shape[1] * image_.shape[2]];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    jpeg_finish_decompress(&jpeg_);
    if (image_.shape[2] == 4) cmyk_to_rgb();
    return turned_upright(std::move(image_), orientation_);
  }

 private:
  [[noreturn]] static void fail(j_common_ptr jpeg) {
    std::longjmp(static_cast<JpegDecoder*>(jpeg->client_data)->escape_, 1);
  }

  void start(std::string_view bytes, std::int64_t least_side) {
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr && orientation_ == 1;
         marker = marker->next) {
      orientation_ =
          exif_orientation({reinterpret_cast<const char*>(marker->data), marker->data_length});
    }
    if (std::int64_t{jpeg_.image_width} * jpeg_.image_height > 1 << 28)
      image_.allocate(jpeg_.image_height, jpeg_.image_width, 1);
    const std::int64_t side = std::min(jpeg_.image_width, jpeg_.image_height);
    while (least_side > 0 && jpeg_.scale_denom < 8 && side / jpeg_.scale_denom >= 4 * least_side)
      jpeg_.scale_denom *= 2;
    if (jpeg_.num_components != 1 && jpeg_.num_components != 4) jpeg_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    image_.allocate(jpeg_.output_height, jpeg_.output_width, jpeg_.output_components);
  }

  /// Files with an Adobe marker store their CMYK values inverted.
  void cmyk_to_rgb() {
    const std::vector<std::uint8_t> cmyk = std::move(image_.pixels);
    const int flip = jpeg_.saw_Adobe_marker != 0 ? 0 : 255;
    image_.allocate(image_.shape[0], image_.shape[1], 3);
    for (std::size_t i = 0; i < image_.pixels.size(); ++i) {
      image_.pixels[i] = static_cast<std::uint8_t>(
          ((cmyk[i / 3 * 4 + i % 3] ^ flip) * (cmyk[i / 3 * 4 + 3] ^ flip) + 127) / 255);
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  Image image_;
  int orientation_ = 1;
};

}  // namespace

Image decode_jpeg(std::string_view bytes, std::int64_t least_side) {
  return JpegDecoder().decode(bytes, least_side);
}

}  // namespace halay::readers
