#include "core/parallel/gradient_reducer.h"

#include <algorithm>
#include <utility>

#include "core/comm/device_communicator.h"

namespace halay {

GradientReducer::~GradientReducer() {
  // The arena is about to be freed, and the group may still be writing to it.
  if (!under_way_.empty()) group_.abandon();
}

void GradientReducer::add_bucket(std::int64_t end, Collective sum) {
  sum.bucket = std::ssize(buckets_);
  buckets_.push_back({end, std::move(sum)});
}

void GradientReducer::add(BufferView buffer, ReduceOp op) {
  under_way_.push_back(
      group_.start({.kind = Collective::Kind::kAllreduce, .buffer = buffer, .op = op}));
  through_added_ = std::ssize(under_way_);
}

void GradientReducer::add_to_last_bucket(BufferView buffer, ReduceOp op) {
  companions_.push_back({.kind = Collective::Kind::kAllreduce, .buffer = buffer, .op = op});
}

void GradientReducer::start_with_companions(std::vector<Collective> collectives) {
  collectives.insert(collectives.end(), companions_.begin(), companions_.end());
  companions_.clear();
  for (const Work& work : start_together(group_, collectives)) under_way_.push_back(work);
}

void GradientReducer::wait_for_first(std::int64_t count) {
  const auto end = under_way_.begin() + count;
  std::for_each(under_way_.begin(), end, [](const Work& work) { work.wait(); });
  under_way_.erase(under_way_.begin(), end);
  through_added_ = std::max<std::int64_t>(through_added_ - count, 0);
  through_last_pass_ = std::max<std::int64_t>(through_last_pass_ - count, 0);
}

void GradientReducer::wait_for_added() { wait_for_first(through_added_); }

void GradientReducer::begin_next_pass() {
  next_bucket_ = 0;
  through_last_pass_ = std::ssize(under_way_);
}

void GradientReducer::wait_for_last_pass() { wait_for_first(through_last_pass_); }

void GradientReducer::mark_ready(std::int64_t elements) {
  for (; next_bucket_ < buckets_.size() && buckets_[next_bucket_].end <= elements; ++next_bucket_) {
    const Collective& sum = buckets_[next_bucket_].sum;
    if (next_bucket_ + 1 < buckets_.size()) {
      under_way_.push_back(group_.start(sum));
    } else {
      start_with_companions({sum});
    }
  }
}

void GradientReducer::finish() {
  mark_ready(INT64_MAX);
  if (!companions_.empty()) start_with_companions({});
  wait_for_first(std::ssize(under_way_));
  next_bucket_ = 0;
}

}  // namespace halay
