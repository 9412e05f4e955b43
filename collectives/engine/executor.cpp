#include "collectives/engine/executor.h"

#include "collectives/engine/codec.h"
#include "collectives/engine/reduce.h"

namespace halay::collectives {

Executor::Executor(Transport& transport, std::int64_t segment_bytes)
    : transport_(transport),
      segment_bytes_(segment_bytes),
      scratch_(new std::byte[(2 * kWindow + 1) * segment_bytes]) {}

void Executor::begin(const Pipeline& pipeline, const Collective& collective,
                     Compression compression) {
  pipeline_ = &pipeline;
  collective_ = &collective;
  compression_ = compression;
  sends_ = receives_ = {};
}

void Executor::round_as_if_sent(BufferView values) {
  const std::int64_t step = segment_bytes_ / bytes_per_element(values.type);
  for (std::int64_t first = 0; first < values.elements; first += step) {
    const BufferView part = values.slice({first, std::min(first + step, values.elements)});
    encode(compression_, part.as<float>(), scratch_for(2 * kWindow, part).data());
  }
}

bool Executor::advance() {
  // Messages are started first, so that peers have work before this rank spends time reducing.
  bool moved = false;
  while (start_receive() || start_send() || finish_send() || finish_receive()) moved = true;
  return moved;
}

bool Executor::finished() const {
  return sends_.finished == std::ssize(pipeline_->sends) &&
         receives_.finished == std::ssize(pipeline_->receives);
}

int Executor::awaited_peer() const {
  const bool receiving =
      receives_.finished < receives_.started && may_touch(pipeline_->receives[receives_.finished]);
  return receiving ? pipeline_->receives[receives_.finished].peer
                   : pipeline_->sends[sends_.finished].peer;
}

bool Executor::may_touch(const Segment& segment) const {
  return receives_.finished >= segment.after_receives && sends_.finished >= segment.after_sends;
}

BufferView Executor::part_of(const Segment& segment) const {
  const std::int64_t end = collective_->buffer.elements;
  if (segment.range.begin < end) return collective_->buffer.slice(segment.range);
  return collective_->result.slice({segment.range.begin - end, segment.range.end - end});
}

std::span<std::byte> Executor::scratch_for(int lane, const BufferView& part) const {
  const std::int64_t bytes = compression_ == Compression::kNone
                                 ? part.bytes()
                                 : encoded_bytes(compression_, part.elements);
  return {scratch_.get() + lane * segment_bytes_, static_cast<std::size_t>(bytes)};
}

void Executor::merge_received(const Segment& segment, const std::byte* message) {
  const BufferView part = part_of(segment);
  if (segment.arrival == Arrival::kCopy) return decode(compression_, message, part.as<float>());
  if (compression_ != Compression::kNone) {
    const BufferView decoded{scratch_for(2 * kWindow, part).data(), part.elements, part.type};
    decode(compression_, message, decoded.as<float>());
    message = decoded.data;
  }
  Reduction{part.type, collective_->op}.into(part.data, message, part.elements);
}

bool Executor::start_receive() {
  const std::int64_t index = receives_.started;
  if (index == std::ssize(pipeline_->receives) || index - receives_.finished == kWindow) {
    return false;
  }
  const Segment& segment = pipeline_->receives[index];
  // A segment that is received into scratch memory need not wait for the segments that it depends
  // on.
  if (lands_in_place(segment) && !may_touch(segment)) return false;
  const int lane = receive_lane(index);
  const BufferView part = part_of(segment);
  transport_.start_receive(
      lane, segment.peer, lands_in_place(segment) ? part.as<std::byte>() : scratch_for(lane, part));
  ++receives_.started;
  return true;
}

bool Executor::start_send() {
  const std::int64_t index = sends_.started;
  if (index == std::ssize(pipeline_->sends) || index - sends_.finished == kWindow) return false;
  const Segment& segment = pipeline_->sends[index];
  if (!may_touch(segment)) return false;
  const BufferView part = part_of(segment);
  std::span<std::byte> message = part.as<std::byte>();
  if (compression_ != Compression::kNone) {
    message = scratch_for(send_lane(index), part);
    encode(compression_, part.as<float>(), message.data());
  }
  transport_.start_send(send_lane(index), segment.peer, message);
  ++sends_.started;
  return true;
}

bool Executor::finish_receive() {
  const std::int64_t index = receives_.finished;
  if (index == receives_.started) return false;
  const Segment& segment = pipeline_->receives[index];
  if (!may_touch(segment) || !transport_.finished(receive_lane(index))) return false;
  if (!lands_in_place(segment))
    merge_received(segment, scratch_for(receive_lane(index), {}).data());
  ++receives_.finished;
  return true;
}

bool Executor::finish_send() {
  if (sends_.finished == sends_.started || !transport_.finished(send_lane(sends_.finished))) {
    return false;
  }
  ++sends_.finished;
  return true;
}

}  // namespace halay::collectives
