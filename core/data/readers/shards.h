#pragma once

#include "core/data/readers/readers.h"

// A WebDataset shard is a tar archive. The files of a sample lie next to each other in it, and
// their paths are the same up to the first dot of the name.
namespace halay::readers {

/// Returns whether an archive starts with images, and with their .cls files if it must have
/// `labels`.
bool is_shard(const Path& path, bool labels);

/// `shards` lie below `folder`, and their paths from there may name their splits.
RawData read_shards(const std::vector<Path>& shards, const Path& folder, const Request& request);

/// Expands a range such as "train-{000..127}.tar". Returns nothing if the path has none.
std::vector<Path> expand_range(const Path& pattern);

}  // namespace halay::readers
