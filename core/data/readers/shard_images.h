#pragma once

#include "core/data/readers/image_files.h"

namespace halay::readers {

bool is_image_member(const std::string& name);
bool is_label_member(const std::string& name);

/// Returns a text that is quick to make, and that differs for most lists of shards that differ.
std::string outline_of_shards(const std::vector<Path>& shards);

struct IndexedShards {
  /// Each image is read from its place in its shard, so that any order costs one read a sample.
  ImageFilesPointer images;
  /// An image that has no label has a NaN.
  SharedValues<double> labels;
};

/// Collective.
IndexedShards index_shards(const std::vector<Path>& shards, const Path& folder,
                           const Workers& workers);

}  // namespace halay::readers
