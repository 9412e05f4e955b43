#pragma once

#include <vector>

#include "halay/comm/communicator.h"
#include "halay/device/ops.h"

namespace halay {

/// Says which rank owns each element of the arenas. Every bucket is cut into one shard for each
/// rank, and a rank stores its shards one after another.
class Shards {
 public:
  /// Shards are cut between the blocks that the gradient's norm is summed in, so the norm has the
  /// same bits however the gradient is cut.
  static constexpr std::int32_t kGranule = ops::SumSquares::kBlockElements;

  /// The part of a range that lies in one bucket.
  struct Section {
    Range range;
    /// This rank's part of it.
    Range own;
    /// The ranks' parts, as `Collective::sizes` takes them. Only shards in rank order have these.
    std::vector<std::int64_t> sizes;
  };

  /// With Order::kAsAllreduce, a rank owns what it sums in an allreduce. Otherwise the shards of a
  /// bucket are even, and lie in rank order.
  Shards(const std::vector<Range>& buckets, const Communicator& group, Order order);

  std::vector<Section> sections(Range range) const;
  /// Returns the parts of `range` that this rank owns. None is empty.
  std::vector<Range> owned(Range range) const;
  /// Returns how many elements before `element` this rank owns, which is that element's place in
  /// the rank's storage.
  std::int64_t owned_before(std::int64_t element) const;

 private:
  struct Bucket {
    Range range;
    Range own;
    std::int64_t owned_before;
  };

  /// Returns the first bucket that ends after `element`.
  std::vector<Bucket>::const_iterator bucket_at(std::int64_t element) const;

  int ranks_;
  std::vector<Bucket> buckets_;
  std::int64_t owned_ = 0;
};

/// Returns the parts of `range` that this rank owns. Without shards, that is all of it.
inline std::vector<Range> owned_parts(Range range, const Shards* shards) {
  return shards != nullptr ? shards->owned(range)
                           : std::vector<Range>(range.empty() ? 0 : 1, range);
}

/// The values that a rank stores of an arena: all of them, or its shards.
struct ArenaView {
  ArenaView() = default;
  ArenaView(BufferView all)  // NOLINT(google-explicit-constructor): a whole arena is the usual one
      : values(all), elements(all.elements) {}
  /// The shards outlive the view.
  ArenaView(BufferView own, const Shards* owners, std::int64_t whole_elements)
      : values(own), shards(owners), elements(whole_elements) {}

  /// Returns the parts of `range` that are stored here.
  std::vector<Range> stored(Range range) const { return owned_parts(range, shards); }

  /// `range` must lie within one of those parts.
  BufferView slice(Range range) const {
    const std::int64_t begin = shards != nullptr ? shards->owned_before(range.begin) : range.begin;
    return values.slice({begin, begin + range.size()});
  }

  BufferView values;
  const Shards* shards = nullptr;
  /// The size of the whole arena.
  std::int64_t elements = 0;
};

}  // namespace halay
