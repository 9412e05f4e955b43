#include "core/comm/staged_communicator.h"

#include <algorithm>

namespace halay {

StagedCommunicator::~StagedCommunicator() {
  if (finished_ < started_) host().abandon();
}

Work StagedCommunicator::start_on_device(const Collective& collective) {
  if (started_ - finished_ == std::ssize(stages_))
    stages_.push_back({.downloaded = device().make_event()});
  // The collective takes the smallest spare stage that is large enough, or else the largest one.
  // After one training step, no stage has to grow.
  const std::int64_t bytes = collective.buffer.bytes() + collective.result.bytes();
  const auto misfit = [bytes](const Stage& spare) {
    const std::int64_t room = spare.memory.view().bytes();
    return std::pair(room < bytes, std::abs(room - bytes));
  };
  const auto next = stages_.begin() + (started_ - finished_);
  std::iter_swap(next,
                 std::min_element(next, stages_.end(), [&](const Stage& left, const Stage& right) {
                   return misfit(left) < misfit(right);
                 }));
  Stage& stage = *next;
  const BufferView& buffer = collective.buffer;
  const BufferView& result = collective.result;
  if (stage.memory.view().bytes() < bytes) {
    device().drain(Queue::kExchange);  // An upload may still be reading the old memory.
    stage.memory = device().allocate_staging(bytes, DataType::kUint8);
  }
  Collective staged = collective;
  staged.buffer = {stage.memory.view().data, buffer.elements, buffer.type};
  staged.result = {staged.buffer.data + buffer.bytes(), result.elements, buffer.type};
  const bool adds = collective.order == Order::kByRank;
  const bool in_place = collective.kind != Collective::Kind::kAlltoall && !adds;
  stage.on_device = in_place ? buffer : result;
  stage.on_host = in_place ? staged.buffer : staged.result;

  mark_->record(Queue::kCompute);
  mark_->hold(Queue::kExchange);
  if (collective.after != nullptr) collective.after->hold(Queue::kExchange);
  device().copy(buffer, staged.buffer, Queue::kExchange);
  if (adds) device().copy(result, staged.result, Queue::kExchange);
  stage.downloaded->record(Queue::kExchange);

  staged.after = stage.downloaded.get();
  stage.work = host().start(staged);
  return {*this, ++started_};
}

void StagedCommunicator::finish(std::int64_t ticket) {
  while (finished_ < ticket) {
    device().wait(*stages_.front().downloaded);  // This wait must not count as a peer's silence.
    std::rotate(stages_.begin(), stages_.begin() + 1, stages_.end());
    ++finished_;
    const Stage& stage = stages_.back();
    stage.work.wait();
    device().copy(stage.on_host, stage.on_device, Queue::kExchange);
  }
  mark_->record(Queue::kExchange);
  mark_->hold(Queue::kCompute);
}

}  // namespace halay
