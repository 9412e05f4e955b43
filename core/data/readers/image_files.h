#pragma once

#include "core/base/files.h"
#include "core/data/readers/source.h"
#include "halay/base/errors.h"

namespace halay::readers {

/// A list of image files, whose `names` are paths relative to `root`.
struct ImageFiles {
  Path root;
  std::vector<std::string> names;
};

/// Reads the file and passes its bytes to `decode`. Any InputError gets the file's name added.
template <class Decode>
auto decode_file(const Path& path, const Decode& decode) {
  const std::string bytes = read_file(path, std::int64_t{1} << 30);
  try {
    return decode(bytes);
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

SourcePointer image_source(ImageFiles files);

/// Returns a data set that decodes a file on every read, unless the set has been cached.
DatasetPointer image_samples(std::shared_ptr<const ImageFiles> files, const Schema& schema,
                             std::string fingerprint);

}  // namespace halay::readers
