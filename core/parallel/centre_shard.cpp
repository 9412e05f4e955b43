#include "core/parallel/centre_shard.h"

#include <algorithm>

namespace halay {

void CentreShard::reset(std::span<const float> values, std::int64_t trained) {
  values_.assign(values.begin(), values.end());
  trained_ = trained;
  applied_ = 0;
}

void CentreShard::expect(int rank, const Commit& commit) {
  Entry& entry = waiting_[commit.number] = {commit, rank};
  if (!spare_buffers_.empty()) {
    entry.buffer = std::move(spare_buffers_.back());
    spare_buffers_.pop_back();
  }
  entry.buffer.resize(values_.size());
  entry.values = entry.buffer;
  entry.transfer =
      messages_->start_receive(rank, push_number(commit), std::as_writable_bytes(entry.values));
}

void CentreShard::add_own(std::span<float> values, const Commit& commit) {
  waiting_[commit.number] = {.commit = commit, .values = values};
}

bool CentreShard::advance() {
  bool moved = false;
  for (auto next = waiting_.begin(); next != waiting_.end() && next->first == applied_ + 1;
       next = waiting_.erase(next)) {
    Entry& entry = next->second;
    if (entry.transfer && !messages_->finished(*entry.transfer)) break;
    apply(entry);
    moved = true;
    if (entry.rank < 0) continue;
    entry.transfer =
        messages_->start_send(entry.rank, pull_number(entry.commit), std::as_bytes(entry.values));
    answering_.push_back(std::move(entry));
  }
  answering_.remove_if([&](Entry& entry) {
    if (!messages_->finished(*entry.transfer)) return false;
    spare_buffers_.push_back(std::move(entry.buffer));
    return moved = true;
  });
  return moved;
}

void CentreShard::apply(const Entry& entry) {
  float* const __restrict centre = values_.data();
  float* const __restrict values = entry.values.data();
  const auto [number, factor, blend] = entry.commit;
  for (std::int64_t i = 0; i < trained_; ++i) values[i] = centre[i] += factor * values[i];
  for (std::int64_t i = trained_; i < std::ssize(values_); ++i)
    values[i] = centre[i] += blend * (values[i] - centre[i]);
  applied_ = number;
}

}  // namespace halay
