#pragma once

#include "core/base/files.h"
#include "core/data/readers/source.h"
#include "halay/base/errors.h"

namespace halay::readers {

/// Image files, by their paths within one folder.
struct ImageFiles {
  Path root;
  std::vector<std::string> names;
};

/// Throws an InputError that names the file.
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

/// Decodes a file at each read, unless the set has been cached.
DatasetPointer image_samples(std::shared_ptr<const ImageFiles> files, const Schema& schema,
                             std::string fingerprint);

}  // namespace halay::readers
