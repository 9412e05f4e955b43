#pragma once

#include <map>

#include "core/data/labels.h"

// One reader for each form of data. They give samples and labels as the files hold them; what all
// forms share, such as numbering classes, follows in open.cpp.
namespace halay::readers {

/// The largest file, or member of an archive, that is read into memory.
inline constexpr std::int64_t kLargestFileBytes = std::int64_t{64} << 30;

struct RawSplit {
  Path source;
  /// Not empty. Its own labels mean nothing.
  DatasetPointer samples;
  Labels labels;
};

struct RawData {
  /// Data without splits comes as `train`.
  std::optional<RawSplit> train;
  std::optional<RawSplit> test;
  /// As far as the files tell.
  Schema schema;
};

struct Request {
  const DataOptions& options;
  /// Whether the training split is needed even beside a test split.
  bool train = true;
  bool labels = true;

  bool wants_train(bool has_test) const { return train || !has_test; }
};

/// Picks the reader.
RawData read_any(const Path& path, const Request& request);

// These give nothing if the folder or the archive is not of their form.
std::optional<RawData> read_idx_folder(const Path& folder, const Request& request);
std::optional<RawData> read_cifar_folder(const Path& folder, const Request& request);
std::optional<RawData> read_image_folder(const Path& folder, const Request& request);

/// Files' content by their names, without folders.
using Members = std::map<std::string, std::string>;

bool is_cifar_member(const std::string& name);
/// `origin` is the folder or the archive that held them.
RawData read_cifar(Members members, const Path& origin, const Request& request);
RawData read_arrays(Members members, const Path& origin, const Request& request);
RawData read_table(std::string bytes, const Path& path, const Request& request);
RawData read_words(std::string bytes, const Path& path, const Request& request);
RawData read_one_image(const Path& path, const Request& request);

/// Without hidden entries, and sorted.
struct Listing {
  std::vector<Path> files;
  std::vector<Path> folders;
};
Listing list_folder(const Path& folder);

/// Samples that lie in memory, one after another. `pixels` are divided by 255.
DatasetPointer array_samples(std::vector<std::uint8_t> values, Shape sample, bool pixels);
DatasetPointer array_samples(std::vector<float> values, Shape sample, bool pixels);

/// Whether images of floats hold pixels from 0 to 255, and not values that were scaled already.
bool looks_like_pixels(std::span<const float> values);

/// The image that a row of `values` is taken for: a square, grey or in three colours.
Shape as_square_image(std::int64_t values, const Path& path);

}  // namespace halay::readers
