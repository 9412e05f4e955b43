#include "core/data/idx_folder.h"

#include <algorithm>
#include <set>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/idx.h"

namespace halay {
namespace {

class ByteImages final : public Dataset {
 public:
  ByteImages(IdxArray images, IdxArray labels, std::int64_t classes)
      : shape_{images.shape[1], images.shape[2], images.shape.size() == 4 ? images.shape[3] : 1},
        pixels_(std::move(images.values)),
        labels_(std::move(labels.values)),
        classes_(classes) {}

  std::int64_t size() const override { return std::ssize(labels_); }
  Shape sample_shape() const override { return shape_; }
  std::int64_t classes() const override { return classes_; }

  std::int32_t read(std::int64_t index, std::span<float> sample) const override {
    const auto pixels = std::span(pixels_).subspan(index * sample.size(), sample.size());
    std::transform(pixels.begin(), pixels.end(), sample.begin(),
                   [](std::uint8_t pixel) { return static_cast<float>(pixel) / 255; });
    return labels_[index];
  }

  std::string fingerprint() const override {
    Checksum content;
    content.add(std::as_bytes(std::span(pixels_))).add(std::as_bytes(std::span(labels_)));
    return fmt::format("{} with checksum {}", Dataset::fingerprint(), content.text());
  }

 private:
  Shape shape_;
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> labels_;
  std::int64_t classes_;
};

/// Mirrors and unpackers spell the names in several ways: "train-images.idx3-ubyte".
std::string plain_name(const Path& path) {
  std::string name = path.filename().string();
  for (char& letter : name) {
    const bool separator = letter == '.' || letter == '_';
    letter = separator ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  return name;
}

std::set<Path> visible_files(const Path& folder) {
  std::set<Path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    // A broken link stays in, to be reported by name. macOS leaves "._" twins of each file.
    std::error_code ignored;
    if (!entry.is_directory(ignored) && !entry.path().filename().string().starts_with('.')) {
      files.insert(entry.path());
    }
  }
  if (error) reject_file(folder, "cannot list: " + error.message());
  return files;
}

std::optional<Path> find_file(const std::set<Path>& files, const std::vector<std::string>& splits,
                              std::string_view content) {
  std::optional<Path> found;
  for (const Path& file : files) {
    const std::string name = plain_name(file);
    const auto matches = [&](const std::string& split) {
      return name.ends_with(fmt::format("{}-{}-ubyte", split, content));
    };
    if (std::none_of(splits.begin(), splits.end(), matches)) continue;
    if (found && plain_name(*found) != name) {
      reject_file(file.parent_path(),
                  fmt::format("holds both {} and {}; keep one data set in a folder",
                              found->filename().string(), file.filename().string()));
    }
    // Of a file and its gzipped twin, the unpacked one reads faster.
    if (!found || found->extension() == ".gz") found = file;
  }
  return found;
}

std::optional<IdxPair> find_pair(const std::set<Path>& files,
                                 const std::vector<std::string>& splits) {
  const std::optional<Path> images = find_file(files, splits, "images-idx3");
  const std::optional<Path> labels = find_file(files, splits, "labels-idx1");
  if (images && labels) return IdxPair{*images, *labels};
  if (images) reject_file(*images, fmt::format("has no {}-labels-idx1-ubyte beside it", splits[0]));
  if (labels) reject_file(*labels, fmt::format("has no {}-images-idx3-ubyte beside it", splits[0]));
  return std::nullopt;
}

}  // namespace

IdxFolder find_idx_files(const Path& folder) {
  const std::set<Path> files = visible_files(folder);
  return {find_pair(files, {"train"}), find_pair(files, {"t10k", "test"})};
}

DatasetPointer read_idx_pair(const IdxPair& files, std::int64_t classes) {
  IdxArray labels = read_idx(files.labels);
  if (labels.shape.empty() || element_count(labels.shape) != labels.shape[0]) {
    reject_file(files.labels, fmt::format("holds {} values, not one label for each image",
                                          shape_text(labels.shape)));
  }
  IdxArray images = read_idx(files.images);
  if (images.shape.size() != 3 && images.shape.size() != 4) {
    reject_file(files.images, fmt::format("holds {} values, not count x height x width",
                                          shape_text(images.shape)));
  }
  if (images.values.empty()) reject_file(files.images, "holds no pixels");
  if (images.shape[0] != labels.shape[0]) {
    reject_file(files.labels,
                fmt::format("holds {}, but {} holds {}", counted(labels.shape[0], "label"),
                            files.images.filename().string(), counted(images.shape[0], "image")));
  }
  for (std::size_t index = 0; index < labels.values.size(); ++index) {
    if (labels.values[index] < classes) continue;
    reject_file(files.labels, fmt::format("label {} at index {} is out of range 0 to {}",
                                          labels.values[index], index, classes - 1));
  }
  return std::make_shared<ByteImages>(std::move(images), std::move(labels), classes);
}

}  // namespace halay
