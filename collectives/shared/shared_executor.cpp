#include "collectives/shared/shared_executor.h"

#include <algorithm>

namespace halay::collectives {

namespace {

/// Avoids memcpy, which is ten times slower on some AMD processors when the target's offset in its
/// page is a few bytes above the source's.
void copy(const std::byte* from, std::int64_t bytes, std::byte* to) {
  Reduction{DataType::kUint8}.apply({&from, 1}, {&to, 1}, bytes);
}

}  // namespace

void SharedExecutor::begin(const Stage& stage, BufferView buffer, const Reduction& reduction,
                           std::byte* sum) {
  // A piece of this size stays in the L2 cache from one round to the next.
  constexpr std::int64_t kLargestPieceBytes = 64 << 10;
  stage_ = &stage;
  buffer_ = buffer;
  reduction_ = reduction;
  sum_ = sum;
  piece_elements_ =
      std::min(SharedSlots::kPayloadBytes / ring_size() / 64 * 64, kLargestPieceBytes) /
      bytes_per_element(buffer.type);
  std::int64_t longest = 0;
  for (const Range& shard : stage.shards) longest = std::max(longest, shard.size());
  round_ = 0;
  last_round_ = divide_up(longest, piece_elements_) + (stage.reduces && stage.gathers ? 1 : 0);
  slots_.next().window_offset = windows_.find(buffer);
  slots_.post();
}

bool SharedExecutor::advance() {
  const std::int64_t before = round_;
  for (; !finished() && slots_.all_posted(); ++round_) {
    if (round_ == 0 && (in_place_ = all_in_one_window())) {
      work_in_place();
      last_round_ = 1;
    }
    if (!in_place_) {
      const std::int64_t own_piece = round_ - (stage_->reduces ? 1 : 0);
      if (stage_->gathers) copy_from_peers(own_piece - 1);
      prepare_own_piece(own_piece);
      if (stage_->reduces) post_for_peers(round_);
    }
    if (round_ < last_round_) slots_.post();
  }
  return round_ != before;
}

bool SharedExecutor::all_in_one_window() const {
  const std::int64_t window = slots_.posted(own()).window_offset.window;
  for (int position = 0; position < ring_size(); ++position) {
    if (slots_.posted(position).window_offset.window != window) return false;
  }
  return window != 0;
}

template <class Address>
void SharedExecutor::reduce(BufferView part, const Address& address_of) {
  sources_.clear();
  targets_.clear();
  if (sum_ != nullptr) {
    targets_.push_back(sum_ + (part.data - buffer_.slice(stage_->shards[own()]).data));
    sources_.push_back(targets_[0]);
  }
  for (int position = 0; position < ring_size(); ++position) {
    sources_.push_back(address_of(position));
    if (stage_->gathers || (position == own() && sum_ == nullptr))
      targets_.push_back(address_of(position));
  }
  reduction_.apply(sources_, targets_, part.elements);
}

void SharedExecutor::work_in_place() {
  const auto shard_at = [&](int holder, int owner) {
    return BufferView{windows_.address_of(slots_.posted(holder).window_offset), buffer_.elements,
                      buffer_.type}
        .slice(stage_->shards[owner]);
  };
  if (stage_->reduces)
    return reduce(buffer_.slice(stage_->shards[own()]),
                  [&](int position) { return shard_at(position, own()).data; });
  for (int position = 0; position < ring_size(); ++position) {
    const BufferView shard = shard_at(position, position);
    if (position != own()) copy(shard.data, shard.bytes(), shard_at(own(), position).data);
  }
}

BufferView SharedExecutor::piece(int position, std::int64_t index) const {
  const Range shard = stage_->shards[position];
  const auto edge = [&](std::int64_t pieces) {
    return std::clamp(shard.begin + pieces * piece_elements_, shard.begin, shard.end);
  };
  return buffer_.slice({edge(index), edge(index + 1)});
}

void SharedExecutor::post_for_peers(std::int64_t index) {
  for (int position = 0; position < ring_size(); ++position) {
    const BufferView part = piece(position, index);
    if (position != own()) copy(part.data, part.bytes(), &slots_.next().payload[cell(position)]);
  }
}

void SharedExecutor::prepare_own_piece(std::int64_t index) {
  const BufferView part = piece(own(), index);
  if (!stage_->reduces) {
    copy(part.data, part.bytes(), &slots_.next().payload[cell(own())]);
    return;
  }
  reduce(part, [&](int position) {
    return position == own() ? part.data : &slots_.posted(position).payload[cell(own())];
  });
}

void SharedExecutor::copy_from_peers(std::int64_t index) {
  for (int position = 0; position < ring_size(); ++position) {
    const BufferView part = piece(position, index);
    const SharedSlots::Slot& slot = stage_->reduces ? slots_.next() : slots_.posted(position);
    if (position != own()) copy(&slot.payload[cell(position)], part.bytes(), part.data);
  }
}

}  // namespace halay::collectives
