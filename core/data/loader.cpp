#include "core/data/loader.h"

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {
namespace {

static_assert(sizeof(float) == sizeof(std::int32_t), "inputs and labels share one buffer");

BufferView labels_in(BufferView memory, std::int64_t input_elements, std::int64_t samples) {
  BufferView labels = memory.slice({input_elements, input_elements + samples});
  labels.type = DataType::kInt32;
  return labels;
}

}  // namespace

Loader::Loader(DatasetPointer data, Sampler sampler, Device& device)
    : data_(std::move(data)),
      sampler_(std::move(sampler)),
      device_(device),
      sample_elements_(element_count(data_->sample_shape())) {
  const std::int64_t elements = sampler_.share_size(1) * (sample_elements_ + 1);
  for (Slot& slot : slots_) {
    slot.staged = device.allocate_staging(elements, DataType::kFloat32);
    if (device.memory() != Memory::kHost) {
      slot.resident = device.allocate(elements, DataType::kFloat32);
    }
    slot.uploaded = device.make_event();
    slot.consumed = device.make_event();
    slot.batch = {.sample_shape = data_->sample_shape(), .classes = data_->classes()};
  }
}

Loader::Loader(const DatasetPointer& data, const SamplerOptions& options, const Communicator& group,
               Device& device)
    : Loader(data, Sampler(data->size(), options, group.rank(), group.size()), device) {}

Loader::~Loader() { stop(); }

Loader::Batches Loader::steps(Range steps) {
  if (steps.begin < 1) throw InputError("steps and epochs count from 1");
  stop();
  // An earlier loop may have been left in the middle.
  for (Slot& slot : slots_) {
    slot.consumed->record(Queue::kCompute);
    device_.wait(*slot.uploaded);
  }
  steps_ = steps;
  next_step_ = filled_end_ = released_end_ = steps.begin;
  stopping_ = false;
  reader_ = std::thread([this] { read_ahead(); });
  return Batches(*this);
}

const Batch* Loader::next() {
  const std::int64_t step = next_step_++;
  if (step >= steps_.end) return nullptr;
  if (step > steps_.begin) {
    const Slot& previous = slot_of(step - 1);
    previous.consumed->record(Queue::kCompute);
    device_.wait(*previous.uploaded);
  }
  {
    std::unique_lock lock(mutex_);
    released_end_ = step;
    changed_.notify_all();
    changed_.wait(lock, [&] { return filled_end_ > step; });
  }

  Slot& slot = slot_of(step);
  if (slot.failure) std::rethrow_exception(slot.failure);
  if (device_.memory() != Memory::kHost) {
    const Range used{0, slot.batch.inputs.elements + slot.batch.samples()};
    slot.consumed->hold(Queue::kInput);
    device_.copy(slot.staged.view().slice(used), slot.resident.view().slice(used), Queue::kInput);
    slot.uploaded->record(Queue::kInput);
    slot.uploaded->hold(Queue::kCompute);
  }
  return &slot.batch;
}

void Loader::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (reader_.joinable()) reader_.join();
}

void Loader::read_ahead() {
  for (std::int64_t step = steps_.begin; step < steps_.end; ++step) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || step < released_end_ + kSlots; });
      if (stopping_) return;
    }
    Slot& slot = slot_of(step);
    try {
      slot.failure = nullptr;
      fill(slot, step);
    } catch (...) {
      slot.failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    filled_end_ = step + 1;
    changed_.notify_all();
  }
}

void Loader::fill(Slot& slot, std::int64_t step) {
  const Sampler::Draw draw = sampler_.draw(step);
  const std::int64_t samples = std::ssize(draw.indices);
  const std::int64_t input_elements = samples * sample_elements_;
  const std::span inputs = slot.staged.view().as<float>();
  const std::span labels =
      labels_in(slot.staged.view(), input_elements, samples).as<std::int32_t>();
  for (std::int64_t row = 0; row < samples; ++row) {
    const std::int64_t index = draw.indices[row];
    labels[row] = data_->read(index, inputs.subspan(row * sample_elements_, sample_elements_));
    if (labels[row] < 0 || labels[row] >= slot.batch.classes) {
      throw InputError(fmt::format("sample {} has label {}, but labels run from 0 to {}", index,
                                   labels[row], slot.batch.classes - 1));
    }
  }

  const BufferView memory =
      (device_.memory() == Memory::kHost ? slot.staged : slot.resident).view();
  slot.batch.inputs = memory.slice({0, input_elements});
  slot.batch.labels = labels_in(memory, input_elements, samples);
  slot.batch.step = step;
  slot.batch.first_sample = draw.first_sample;
  slot.batch.global_samples = draw.global_samples;
}

}  // namespace halay
