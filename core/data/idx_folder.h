#pragma once

#include <optional>

#include "core/base/files.h"
#include "core/data/dataset.h"

namespace halay {

/// The two files of one split.
struct IdxPair {
  Path images;
  Path labels;
};

struct IdxFolder {
  std::optional<IdxPair> train;
  std::optional<IdxPair> test;
};

/// Finds files named like MNIST's. Throws InputError if one lacks its partner, or has a rival.
IdxFolder find_idx_files(const Path& folder);

/// Loads a split into memory. Pixels are value / 255. Throws InputError.
DatasetPointer read_idx_pair(const IdxPair& files, std::int64_t classes);

}  // namespace halay
