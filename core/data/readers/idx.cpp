#include "core/data/readers/idx.h"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <memory>

#include "core/base/files.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr std::int64_t kChunkBytes = std::int64_t{4} << 20;

/// Reads a file that may be gzipped. zlib returns the bytes of any other file unchanged.
class MaybeGzipped {
 public:
  explicit MaybeGzipped(const Path& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) reject_file(path, "cannot open: " + std::generic_category().message(errno));
    gzbuffer(file_.get(), 1U << 18U);
  }

  /// Returns the number of bytes read, which is less than `bytes` only at the end of the file.
  std::int64_t read(void* target, std::int64_t bytes) {
    const int count = gzread(file_.get(), target, static_cast<unsigned>(bytes));
    const int system_error = errno;
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) reject_file(path_, "the gzip data is cut off; download it again");
    if (status == Z_ERRNO) {
      reject_file(path_, "cannot read: " + std::generic_category().message(system_error));
    }
    if (status != Z_OK) reject_file(path_, "the gzip data is damaged; download it again");
    return count;
  }

 private:
  Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

Shape read_header(MaybeGzipped& file, const Path& path) {
  constexpr unsigned char kUnsignedBytes = 0x08;
  std::string magic(4, '\0');
  magic.resize(file.read(magic.data(), 4));
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0 || magic[3] == 0) {
    std::string rest(60, '\0');
    rest.resize(file.read(rest.data(), std::ssize(rest)));
    const std::string kind = recognize_stray_file(magic + rest);
    reject_file(path, kind.empty() ? "is not an IDX file" : "is not an IDX file: it is " + kind);
  }
  if (const auto type = static_cast<unsigned char>(magic[2]); type != kUnsignedBytes) {
    reject_file(path,
                fmt::format("has IDX type {:#04x}; only unsigned bytes (0x08) are read", type));
  }

  Shape shape(static_cast<unsigned char>(magic[3]));
  for (std::int64_t& extent : shape) {
    std::array<std::uint8_t, 4> big_endian{};
    if (file.read(big_endian.data(), 4) < 4) reject_file(path, "is cut off inside its header");
    for (const std::uint8_t byte : big_endian) extent = extent * 256 + byte;
  }
  return shape;
}

/// Returns the product of the extents, or on overflow a size that no file can have.
std::int64_t claimed_bytes(const Shape& shape) {
  std::int64_t bytes = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) bytes = INT64_MAX;
  }
  return bytes;
}

}  // namespace

IdxArray read_idx(const Path& path) {
  MaybeGzipped file(path);
  IdxArray array{.shape = read_header(file, path)};
  const std::int64_t claimed = claimed_bytes(array.shape);
  // Reserved pages cost nothing until they are written, and files of the usual sizes then need no
  // reallocation.
  array.values.reserve(std::min(claimed, 64 * kChunkBytes));
  for (std::int64_t held = 0; held < claimed;) {
    const std::int64_t wanted = std::min(claimed - held, kChunkBytes);
    array.values.resize(held + wanted);
    held += file.read(&array.values[held], wanted);
    if (held < std::ssize(array.values)) {
      reject_file(path, fmt::format("its header claims {} values, but the file holds only {}",
                                    shape_text(array.shape), held));
    }
  }
  // Reading on to the end also makes zlib verify the gzip checksum.
  if (char extra = 0; file.read(&extra, 1) > 0) {
    reject_file(path, fmt::format("holds more than the {} values that its header claims",
                                  shape_text(array.shape)));
  }
  return array;
}

}  // namespace halay
