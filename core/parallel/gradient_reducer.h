#pragma once

#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

/// Sums a gradient arena over a group, bucket by bucket, while the rest is still being computed.
/// Buckets start in index order on every rank, so ranks need not negotiate and bits repeat.
class GradientReducer {
 public:
  explicit GradientReducer(Communicator& group) : group_(group) {}
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer();

  /// Appends a bucket, whose `sum` starts once the first `end` elements of the arena are final.
  void add_bucket(std::int64_t end, Collective sum);

  /// Reduces a buffer outside the arena along with this step's buckets.
  void add(BufferView buffer, ReduceOp op = ReduceOp::kSum);
  /// Reduces a buffer in one launch with the step's last bucket, or in `finish` if there are no
  /// buckets. The buffer must be final by then.
  void add_to_last_bucket(BufferView buffer, ReduceOp op);
  /// Waits for the added buffers, but not for buckets that were started after the last of them.
  void wait_for_added();

  /// Starts every bucket that lies within the first `elements` of the arena, which are final.
  void mark_ready(std::int64_t elements);

  /// Begins with the first bucket again, while this pass's sums go on.
  void begin_next_pass();
  /// Waits for those sums, after which the arena may be written again.
  void wait_for_last_pass();

  /// Starts what is left, waits for all, and begins with the first bucket again.
  void finish();

 private:
  struct Bucket {
    std::int64_t end;
    Collective sum;
  };

  void wait_for_first(std::int64_t count);
  void start_with_companions(std::vector<Collective> collectives);

  Communicator& group_;
  std::vector<Bucket> buckets_;
  std::size_t next_bucket_ = 0;
  std::vector<Collective> companions_;
  std::vector<Work> under_way_;
  /// The counts of entries in `under_way_` up to and including the last `add`, and the last pass.
  std::int64_t through_added_ = 0;
  std::int64_t through_last_pass_ = 0;
};

}  // namespace halay
