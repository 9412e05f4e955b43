#include "collectives/device/staged_communicator.h"

namespace halay {

StagedCommunicator::~StagedCommunicator() {
  if (finished_ < started_) host().abandon();
}

Work StagedCommunicator::start_on_device(const Collective& collective) {
  if (finished_ == started_) base_ = started_;
  if (started_ - base_ == std::ssize(stages_))
    stages_.push_back({.downloaded = device_.make_event()});
  Stage& stage = stages_[started_ - base_];
  const BufferView& buffer = collective.buffer;
  if (stage.memory.view().bytes() < buffer.bytes()) {
    device_.drain(Queue::kExchange);  // An upload may still be reading the old memory.
    stage.memory = device_.allocate_staging(buffer.bytes(), DataType::kUint8);
  }
  stage.on_device = buffer;
  stage.on_host = {stage.memory.view().data, buffer.elements, buffer.type};

  mark_->record(Queue::kCompute);
  mark_->hold(Queue::kExchange);
  if (collective.after != nullptr) collective.after->hold(Queue::kExchange);
  device_.copy(stage.on_device, stage.on_host, Queue::kExchange);
  stage.downloaded->record(Queue::kExchange);

  Collective staged = collective;
  staged.buffer = stage.on_host;
  staged.after = stage.downloaded.get();
  stage.work = host().start(staged);
  return {*this, ++started_};
}

void StagedCommunicator::finish(std::int64_t ticket) {
  for (; finished_ < ticket; ++finished_) {
    const Stage& stage = stages_[finished_ - base_];
    device_.wait(*stage.downloaded);  // Our own GPU's time is no peer's silence.
    stage.work.wait();
    device_.copy(stage.on_host, stage.on_device, Queue::kExchange);
  }
  mark_->record(Queue::kExchange);
  mark_->hold(Queue::kCompute);
}

}  // namespace halay
