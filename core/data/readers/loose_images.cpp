#include <array>
#include <bit>
#include <functional>

#include "core/base/checksum.h"
#include "core/data/readers/image_files.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

class LooseImages final : public ImageFiles {
 public:
  LooseImages(Path root, std::vector<std::string> names)
      : root_(std::move(root)), names_(std::move(names)) {}

  std::int64_t size() const override { return std::ssize(names_); }
  Path root() const override { return root_; }
  std::string name_of(std::int64_t index) const override { return names_[index]; }
  std::string bytes_of(std::int64_t index) const override {
    return read_file(root_ / names_[index], kLargestImageBytes);
  }
  bool has_index() const override { return false; }

  /// The fingerprint covers the file names, and also their content once `digests` has been called.
  std::string fingerprint() const override {
    Checksum all;
    for (const std::string& name : names_) all.add(std::as_bytes(std::span(name)));
    return all.add(std::as_bytes(std::span(digests_))).text();
  }

  Digests digests(const Workers& workers) const override {
    if (!digests_.empty()) return digests_;
    return digests_ = workers.map(size(), [&](std::int64_t row) {
      const Path path = root_ / names_[row];
      const File file = File::open_to_read(path);
      std::error_code error;
      const auto bytes = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
      return digest_of_image(file, {0, error ? 0 : bytes});
    });
  }

  void inspect(const Rows& rows, bool is_coloured, const Workers& workers,
               const std::function<void(const ImageTraits&)>& visit) const override {
    const std::vector<std::uint64_t> all = workers.map(rows.size(), [&](std::int64_t place) {
      const std::int64_t row = rows[place];
      const bool is_jpeg = lower_case(Path(names_[row]).extension().string()).starts_with(".jp");
      return std::bit_cast<std::uint64_t>(is_coloured && is_jpeg ? ImageTraits()
                                                                 : decode(row, inspect_image));
    });
    for (const std::uint64_t bits : all) visit(std::bit_cast<ImageTraits>(bits));
  }

 private:
  Path root_;
  std::vector<std::string> names_;
  mutable Digests digests_;
};

}  // namespace

ImageFilesPointer loose_images(Path root, std::vector<std::string> names) {
  return std::make_shared<LooseImages>(std::move(root), std::move(names));
}

std::uint64_t digest_of_image(const File& file, Range bytes) {
  constexpr std::int64_t kEndBytes = 4096;
  const std::array size{bytes.size()};
  std::array<std::byte, kEndBytes> buffer{};
  const std::span end = std::span(buffer).first(std::min(kEndBytes, bytes.size()));
  Checksum content;
  file.read_at(bytes.begin, end);
  content.add(std::as_bytes(std::span(size))).add(end);
  if (bytes.size() <= kEndBytes) return content.value();
  file.read_at(bytes.end - kEndBytes, end);
  return content.add(end).value();
}

}  // namespace halay::readers
