#pragma once

#include <functional>

#include "core/data/readers/readers.h"

namespace halay::readers {

/// Returns whether the file, which must be readable, is a zip or tar archive or is compressed.
bool is_archive(const Path& path);

/// Reads the members whose names `wanted` accepts. A compressed file that is not an archive has one
/// member, named "".
Members unpack(const Path& path, const std::function<bool(const std::string&)>& wanted);

/// A file in a tar archive that is not compressed.
struct TarMember {
  std::string path;
  /// The place of its header in the archive. That ends where `bytes` begin.
  std::int64_t header = 0;
  Range bytes;
};

/// Calls `visit` with each file that is not hidden. Returns false at once if
/// the archive is compressed, or no tar.
bool list_tar(const Path& path, const std::function<void(const TarMember&)>& visit);

/// Returns the path in the header of a TarMember.
std::string path_in_tar_header(std::span<const std::byte> header);

/// Returns the names of an archive's first `count` files.
std::vector<std::string> first_members(const Path& path, std::size_t count);

}  // namespace halay::readers
