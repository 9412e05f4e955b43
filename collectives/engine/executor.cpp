#include "collectives/engine/executor.h"

#include "collectives/engine/reduce.h"

namespace halay {

Executor::Executor(Transport& transport, std::int64_t segment_bytes)
    : transport_(transport),
      segment_bytes_(segment_bytes),
      scratch_(transport.size() > 1 ? kWindow * segment_bytes : 0) {}

void Executor::begin(const Pipeline& pipeline, BufferView buffer, ReduceOp op) {
  pipeline_ = &pipeline;
  buffer_ = buffer;
  op_ = op;
  sends_ = receives_ = {};
}

bool Executor::advance() {
  // Starting comes first, so that peers have work before this rank spends time reducing.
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

std::span<std::byte> Executor::landing_place(std::int64_t receive_index) {
  const Segment& segment = pipeline_->receives[receive_index];
  const std::span<std::byte> target = buffer_.slice(segment.range).as<std::byte>();
  if (segment.arrival == Arrival::kCopy) return target;
  return std::span(scratch_).subspan(receive_index % kWindow * segment_bytes_, target.size());
}

bool Executor::start_receive() {
  const std::int64_t index = receives_.started;
  if (index == std::ssize(pipeline_->receives) || index - receives_.finished == kWindow) {
    return false;
  }
  const Segment& segment = pipeline_->receives[index];
  // A segment to reduce lands in scratch memory, so it can arrive early.
  if (segment.arrival == Arrival::kCopy && !may_touch(segment)) return false;
  transport_.start_receive(receive_lane(index), segment.peer, landing_place(index));
  ++receives_.started;
  return true;
}

bool Executor::start_send() {
  const std::int64_t index = sends_.started;
  if (index == std::ssize(pipeline_->sends) || index - sends_.finished == kWindow) return false;
  const Segment& segment = pipeline_->sends[index];
  if (!may_touch(segment)) return false;
  transport_.start_send(send_lane(index), segment.peer,
                        buffer_.slice(segment.range).as<const std::byte>());
  ++sends_.started;
  return true;
}

bool Executor::finish_receive() {
  const std::int64_t index = receives_.finished;
  if (index == receives_.started) return false;
  const Segment& segment = pipeline_->receives[index];
  if (!may_touch(segment) || !transport_.finished(receive_lane(index))) return false;
  if (segment.arrival == Arrival::kReduce) {
    reduce_into(buffer_.slice(segment.range), landing_place(index).data(), op_);
  }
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

}  // namespace halay
