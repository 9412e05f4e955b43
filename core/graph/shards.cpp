#include "core/graph/shards.h"

#include <algorithm>

#include "core/comm/collective_traits.h"

namespace halay {

Shards::Shards(const std::vector<Range>& buckets, const Communicator& group, Order order)
    : ranks_(group.size()) {
  for (const Range bucket : buckets) {
    const Range own = (order == Order::kAsAllreduce
                           ? group.allreduce_shards(bucket.size(), kGranule)
                           : even_shards({0, bucket.size()}, ranks_, kGranule))[group.rank()];
    buckets_.push_back({bucket, {bucket.begin + own.begin, bucket.begin + own.end}, owned_});
    owned_ += own.size();
  }
}

std::vector<Shards::Bucket>::const_iterator Shards::bucket_at(std::int64_t element) const {
  return std::partition_point(buckets_.begin(), buckets_.end(),
                              [&](const Bucket& bucket) { return bucket.range.end <= element; });
}

std::vector<Shards::Section> Shards::sections(Range range) const {
  std::vector<Section> found;
  for (auto bucket = bucket_at(range.begin);
       bucket != buckets_.end() && bucket->range.overlaps(range); ++bucket) {
    Section& section = found.emplace_back();
    section.range = bucket->range.overlap(range);
    section.own = bucket->own.overlap(range);
    for (const Range shard : even_shards(bucket->range, ranks_, kGranule))
      section.sizes.push_back(shard.overlap(range).size());
    // NCCL is fastest if it is given no sizes.
    if (std::count(section.sizes.begin(), section.sizes.end(), section.sizes[0]) == ranks_)
      section.sizes.clear();
  }
  return found;
}

std::vector<Range> Shards::owned(Range range) const {
  std::vector<Range> found;
  for (auto bucket = bucket_at(range.begin);
       bucket != buckets_.end() && bucket->range.overlaps(range); ++bucket) {
    if (bucket->own.overlaps(range)) found.push_back(bucket->own.overlap(range));
  }
  return found;
}

std::int64_t Shards::owned_before(std::int64_t element) const {
  const auto bucket = bucket_at(element);
  if (bucket == buckets_.end()) return owned_;
  return bucket->owned_before + bucket->own.overlap({0, element}).size();
}

}  // namespace halay
