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

 private:
  bool is_jpeg(std::int64_t index) const override {
    return lower_case(Path(names_[index]).extension().string()).starts_with(".jp");
  }

  Path root_;
  std::vector<std::string> names_;
  mutable Digests digests_;
};

}  // namespace

ImageFilesPointer loose_images(Path root, std::vector<std::string> names) {
  return std::make_shared<LooseImages>(std::move(root), std::move(names));
}

}  // namespace halay::readers
