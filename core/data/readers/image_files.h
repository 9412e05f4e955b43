#pragma once

#include "core/base/files.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/source.h"
#include "halay/base/errors.h"

namespace halay::readers {

/// The JPEG and PNG files of a split, which lie in folders, in shards or in memory.
class ImageFiles {
 public:
  virtual ~ImageFiles() = default;

  virtual std::int64_t size() const = 0;
  virtual Path root() const = 0;
  /// Returns the file's path relative to `root`.
  virtual std::string name_of(std::int64_t index) const = 0;
  /// Several threads may call this at once.
  virtual std::string bytes_of(std::int64_t index) const = 0;
  virtual bool has_index() const = 0;

  /// These are as in Source.
  virtual std::string fingerprint() const = 0;
  virtual Digests digests(const Workers& workers) const = 0;

  /// Calls `visit` with the traits of each of `rows`. If the set `is_coloured`, a JPEG can add
  /// nothing, and may be left out. Collective.
  virtual void inspect(const Rows& rows, bool is_coloured, const Workers& workers,
                       const std::function<void(const ImageTraits&)>& visit) const;

  /// Passes the file's bytes to `use`. Any InputError gets the file's name added.
  template <class Use>
  auto decode(std::int64_t index, const Use& use) const {
    const std::string bytes = bytes_of(index);
    try {
      return use(bytes);
    } catch (const InputError& error) {
      reject_file(root() / name_of(index), error.what());
    }
  }

 private:
  /// Returns whether the file is known to be a JPEG without decoding it.
  virtual bool is_jpeg(std::int64_t /*index*/) const { return false; }
};

using ImageFilesPointer = std::shared_ptr<const ImageFiles>;

inline constexpr std::int64_t kLargestImageBytes = 1 << 30;

/// `names` are paths relative to `root`.
ImageFilesPointer loose_images(Path root, std::vector<std::string> names);

/// Hashes only the file's size and both of its ends, because the whole set may be terabytes.
/// Compressed images that differ anywhere also differ at their end.
std::uint64_t digest_of_image(
    std::int64_t bytes, const std::function<void(std::int64_t, std::span<std::byte>)>& read_at);
/// The image is `bytes` of `file`.
std::uint64_t digest_of_image(const File& file, Range bytes);

SourcePointer image_source(ImageFilesPointer files);

/// Returns a data set that decodes a file on every read, unless the set has been cached.
DatasetPointer image_samples(ImageFilesPointer files, const Schema& schema,
                             std::string fingerprint);

}  // namespace halay::readers
