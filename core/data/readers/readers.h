#pragma once

#include <map>

#include "core/data/labels.h"
#include "core/data/readers/source.h"

// There is one reader for each form of data. A reader returns samples and labels as the files store
// them. The steps that all forms share, such as numbering the classes, are in split_reading.cpp.
namespace halay::readers {

/// The largest file, or member of an archive, that is read into memory.
inline constexpr std::int64_t kLargestFileBytes = std::int64_t{64} << 30;

struct RawSplit {
  Path source;
  /// A split always has at least one sample.
  SourcePointer samples;
  Labels labels;
  /// Each row's cell in a table's id column.
  SharedValues<std::string> ids;

  /// Data that stays on the disk has neither samples nor labels until `finish` has indexed it. That
  /// call is collective, so the ranks first compare the `outline`.
  std::string outline;
  std::function<void(RawSplit&, const Workers&)> finish;
};

struct RawData {
  /// Data that has no splits is returned as `train`.
  std::optional<RawSplit> train;
  std::optional<RawSplit> validation;
  std::optional<RawSplit> test;
  /// The parts of the schema that the files themselves determine.
  Schema schema;
  /// True for a published data set whose images are known to keep their class when flipped.
  bool can_mirror = false;

  /// Returns the first split that is present.
  RawSplit& first() { return train ? *train : validation ? *validation : test.value(); }
};

struct HeldData;

struct Request {
  const DataOptions& options;
  /// If false, the training split is read only when the data has no other split.
  bool train = true;
  bool labels = true;
  /// If this is set, it is read in place of any path.
  const HeldData* held = nullptr;

  bool wants_train(bool has_other) const { return train || !has_other; }
  std::int64_t format() const { return options.known ? options.known->format : options.format; }
  /// Returns whether a run or search of data format 1 is being resumed. It must find the same
  /// samples that it began with.
  bool continues_format_1() const { return train && format() == 1; }
  /// Returns the saved schema that the inputs must follow, if there is one.
  const std::optional<Schema>& earlier() const {
    return options.known ? options.known : options.initial;
  }
};

/// Detects the form of the data at `path`, and calls the matching reader.
RawData read_any(const Path& path, const Request& request);

// Each of these returns nothing if the folder does not hold its form of data.
std::optional<RawData> read_idx_folder(const Path& folder, const Request& request);
std::optional<RawData> read_cifar_folder(const Path& folder, const Request& request);
std::optional<RawData> read_image_folder(const Path& folder, const Request& request);

/// Maps each file's name, without its folders, to its content.
using Members = std::map<std::string, std::string>;

bool is_cifar_member(const std::string& name);
bool is_cifar_pickle(const std::string& name);
/// `origin` is the folder or the archive that `members` came from.
RawData read_cifar(Members members, const Path& origin, const Request& request);
RawData read_arrays(Members members, const Path& origin, const Request& request);
/// `files` are .npy files below `folder`.
RawData read_array_files(const std::vector<Path>& files, const Path& folder,
                         const Request& request);
RawData read_hdf5(const Path& path, const Request& request);
/// `origin` is the file or the folder that `parts` make up.
RawData read_parquet(const std::vector<Path>& parts, const Path& origin, const Request& request);
RawData read_table(std::string bytes, const Path& path, const Request& request);
RawData read_words(std::string bytes, const Path& path, const Request& request);
RawData read_one_image(const Path& path, const Request& request);

/// Returns a split that reads its rows from the arrays as they are needed. `targets` may be null.
RawSplit indexed_split(const ArrayPointer& inputs, const ArrayPointer& targets,
                       const Request& request);

/// Throws InputError unless `targets` has a row for each sample.
void require_target_for_each(const Array& targets, std::int64_t samples);

/// A folder's entries. `files` and `folders` are sorted by name.
struct Listing {
  std::vector<Path> files;
  std::vector<Path> folders;
  /// The entries whose names start with a dot. They are left out of `files` and `folders`.
  std::vector<Path> hidden;
};
Listing list_folder(const Path& folder);

/// Returns a data set of the samples that lie one after another in `values`.
DatasetPointer array_samples(std::vector<float> values, Shape sample);

/// These return such samples as a Source, which scales the pixels of images. `is_integer` says
/// whether the file stored the values as integers.
SourcePointer array_source(std::vector<std::uint8_t> values, Shape sample);
SourcePointer array_source(std::vector<float> values, Shape sample, bool is_integer);

/// Pixels above this multiple of the saved weights' white level are taken to have another bit
/// depth.
inline constexpr double kMostTimesWhite = 4;

/// Returns the smallest of 255, 511, 1023 and so on that is at least `peak`.
double white_level_for(double peak);

/// Returns the shape of the square image, grey or RGB, that has `values` values. Throws InputError
/// if there is none.
Shape as_square_image(std::int64_t values, const Path& path);

}  // namespace halay::readers
