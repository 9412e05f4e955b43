#include "collectives/shared/shared_executor.h"

#include <algorithm>

namespace halay::collectives {

namespace {

/// Not memcpy, which on some AMD processors is ten times slower when the target lies a few bytes
/// further into its page than the source.
void copy(const std::byte* from, std::int64_t bytes, std::byte* to) {
  Reduction{DataType::kUint8}.apply({&from, 1}, {&to, 1}, bytes);
}

}  // namespace

void SharedExecutor::begin(const Stage& stage, BufferView buffer, const Reduction& reduction) {
  // A piece stays in the second-level cache from one round to the next.
  constexpr std::int64_t kLargestPieceBytes = 64 << 10;
  stage_ = &stage;
  buffer_ = buffer;
  reduction_ = reduction;
  piece_elements_ = std::min(Board::kPayloadBytes / places() / 64 * 64, kLargestPieceBytes) /
                    bytes_per_element(buffer.type);
  std::int64_t longest = 0;
  for (const Range& shard : stage.shards) longest = std::max(longest, shard.size());
  round_ = 0;
  last_round_ = divide_up(longest, piece_elements_) + (stage.reduces && stage.gathers ? 1 : 0);
  board_.next().whereabouts = windows_.find(buffer);
  board_.post();
}

bool SharedExecutor::advance() {
  const std::int64_t before = round_;
  for (; !finished() && board_.all_posted(); ++round_) {
    if (round_ == 0 && (in_place_ = all_in_one_window())) {
      work_in_place();
      last_round_ = 1;
    }
    if (!in_place_) {
      const std::int64_t own_piece = round_ - (stage_->reduces ? 1 : 0);
      if (stage_->gathers) collect(own_piece - 1);
      produce(own_piece);
      if (stage_->reduces) offer(round_);
    }
    if (round_ < last_round_) board_.post();
  }
  return round_ != before;
}

bool SharedExecutor::all_in_one_window() const {
  const std::int64_t window = board_.posted(own()).whereabouts.window;
  for (int place = 0; place < places(); ++place) {
    if (board_.posted(place).whereabouts.window != window) return false;
  }
  return window != 0;
}

template <class Address>
void SharedExecutor::reduce(std::int64_t elements, const Address& address_of) {
  sources_.clear();
  targets_.clear();
  for (int place = 0; place < places(); ++place) {
    sources_.push_back(address_of(place));
    if (stage_->gathers || place == own()) targets_.push_back(address_of(place));
  }
  reduction_.apply(sources_, targets_, elements);
}

void SharedExecutor::work_in_place() {
  const auto shard_at = [&](int holder, int owner) {
    return BufferView{windows_.address_of(board_.posted(holder).whereabouts), buffer_.elements,
                      buffer_.type}
        .slice(stage_->shards[owner]);
  };
  if (stage_->reduces)
    return reduce(stage_->shards[own()].size(),
                  [&](int place) { return shard_at(place, own()).data; });
  for (int place = 0; place < places(); ++place) {
    const BufferView shard = shard_at(place, place);
    if (place != own()) copy(shard.data, shard.bytes(), shard_at(own(), place).data);
  }
}

BufferView SharedExecutor::piece(int place, std::int64_t index) const {
  const Range shard = stage_->shards[place];
  const auto edge = [&](std::int64_t pieces) {
    return std::clamp(shard.begin + pieces * piece_elements_, shard.begin, shard.end);
  };
  return buffer_.slice({edge(index), edge(index + 1)});
}

void SharedExecutor::offer(std::int64_t index) {
  for (int place = 0; place < places(); ++place) {
    const BufferView part = piece(place, index);
    if (place != own()) copy(part.data, part.bytes(), &board_.next().payload[cell(place)]);
  }
}

void SharedExecutor::produce(std::int64_t index) {
  const BufferView part = piece(own(), index);
  if (!stage_->reduces) {
    copy(part.data, part.bytes(), &board_.next().payload[cell(own())]);
    return;
  }
  reduce(part.elements, [&](int place) {
    return place == own() ? part.data : &board_.posted(place).payload[cell(own())];
  });
}

void SharedExecutor::collect(std::int64_t index) {
  for (int place = 0; place < places(); ++place) {
    const BufferView part = piece(place, index);
    const Board::Slot& slot = stage_->reduces ? board_.next() : board_.posted(place);
    if (place != own()) copy(&slot.payload[cell(place)], part.bytes(), part.data);
  }
}

}  // namespace halay::collectives
