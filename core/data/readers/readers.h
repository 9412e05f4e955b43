#pragma once

#include <map>

#include "core/data/labels.h"
#include "core/data/readers/source.h"

// One reader for each form of data. They give samples and labels as the files hold them; what all
// forms share, such as numbering classes, follows in split_reading.cpp.
namespace halay::readers {

/// The largest file, or member of an archive, that is read into memory.
inline constexpr std::int64_t kLargestFileBytes = std::int64_t{64} << 30;

struct RawSplit {
  Path source;
  /// Not empty.
  SourcePointer samples;
  Labels labels;
};

struct RawData {
  /// Data without splits comes as `train`.
  std::optional<RawSplit> train;
  std::optional<RawSplit> validation;
  std::optional<RawSplit> test;
  /// As far as the files tell.
  Schema schema;
  /// Whether it is a published set whose images are known to keep their class in a mirror.
  bool can_mirror = false;

  /// The first split that it has.
  const RawSplit& first() const { return train ? *train : validation ? *validation : test.value(); }
};

struct Request {
  const DataOptions& options;
  /// Whether the training split is needed even beside another.
  bool train = true;
  bool labels = true;

  bool wants_train(bool has_other) const { return train || !has_other; }
  std::int64_t format() const { return options.known ? options.known->format : options.format; }
  /// Whether a stored run or search goes on, which must find the same samples as it began with.
  bool continues_format_1() const { return train && format() == 1; }
  /// The schema that the inputs must follow, if there is one.
  const std::optional<Schema>& earlier() const {
    return options.known ? options.known : options.initial;
  }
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
bool is_cifar_pickle(const std::string& name);
/// `origin` is the folder or the archive that held them.
RawData read_cifar(Members members, const Path& origin, const Request& request);
RawData read_arrays(Members members, const Path& origin, const Request& request);
RawData read_table(std::string bytes, const Path& path, const Request& request);
RawData read_words(std::string bytes, const Path& path, const Request& request);
RawData read_one_image(const Path& path, const Request& request);

/// Sorted.
struct Listing {
  std::vector<Path> files;
  std::vector<Path> folders;
  /// Files and folders whose names start with a dot, and which are in neither of those.
  std::vector<Path> hidden;
};
Listing list_folder(const Path& folder);

/// Samples that lie in memory, one after another.
DatasetPointer array_samples(std::vector<float> values, Shape sample);

/// The same as a source, which scales images. `is_integer` is about the values' type in the file.
SourcePointer array_source(std::vector<std::uint8_t> values, Shape sample);
SourcePointer array_source(std::vector<float> values, Shape sample, bool is_integer);

/// Pixels beyond this many times the white of the weights at hand are of another depth.
inline constexpr double kMostTimesWhite = 4;

/// The least of 255, 511, 1023 and so on that is not below `peak`.
double white_level_for(double peak);

/// The image that a row of `values` is taken for: a square, grey or in three colours.
Shape as_square_image(std::int64_t values, const Path& path);

}  // namespace halay::readers
