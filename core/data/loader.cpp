#include "halay/data/loader.h"

#include <algorithm>

#include "core/base/in_threads.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

static_assert(sizeof(float) == sizeof(std::int32_t), "inputs and labels share one buffer");

BufferView labels_in(BufferView memory, const Batch& batch, std::int64_t samples) {
  BufferView labels = memory.slice({batch.inputs.elements, batch.inputs.elements + samples});
  if (batch.classes > 0) labels.type = DataType::kInt32;
  return labels;
}

}  // namespace

Loader::Loader(DatasetPointer data, Sampler sampler, Device& device, const LoaderOptions& options)
    : data_(std::move(data)),
      sampler_(std::move(sampler)),
      device_(device),
      options_(options),
      sample_elements_(element_count(data_->sample_shape())) {
  if (options.augmentation.any() && data_->sample_shape().size() != 3) {
    throw InputError(fmt::format("only images can be augmented, not samples of {}",
                                 shape_text(data_->sample_shape())));
  }
  const std::int64_t most_samples =
      std::max(sampler_.share_size(1), sampler_.share_size(sampler_.steps_per_epoch()));
  const std::int64_t elements = most_samples * (sample_elements_ + 1);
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

Loader::Loader(const DatasetPointer& data, const SamplerOptions& sampling,
               const Communicator& group, Device& device, const LoaderOptions& options)
    : Loader(data, Sampler(data->size(), sampling, group.rank(), group.size()), device, options) {}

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
  const trace::Span span("data");
  if (step > steps_.begin) {
    const Slot& previous = slot_of(step - 1);
    previous.consumed->record(Queue::kCompute);
    device_.wait(*previous.uploaded);
  }
  {
    const Stopwatch clock;
    std::unique_lock lock(mutex_);
    released_end_ = step;
    changed_.notify_all();
    changed_.wait(lock, [&] { return filled_end_ > step; });
    waited_ += clock.elapsed();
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
  const BufferView memory =
      (device_.memory() == Memory::kHost ? slot.staged : slot.resident).view();
  slot.batch.inputs = memory.slice({0, samples * sample_elements_});
  slot.batch.labels = labels_in(memory, slot.batch, samples);
  slot.batch.step = step;
  slot.batch.first_sample = draw.first_sample;
  slot.batch.global_samples = draw.global_samples;
  slot.batch.passes.assign(draw.passes.begin(), draw.passes.end());

  // Starting a thread costs about as much as copying this many elements.
  constexpr std::int64_t kWorthAThread = 1 << 17;
  const std::int64_t threads = std::clamp<std::int64_t>(slot.batch.inputs.elements / kWorthAThread,
                                                        1, std::max(options_.threads, 1));
  in_threads(samples, threads, [&](Range rows) { read_rows(slot, draw, rows); });
}

void Loader::read_rows(const Slot& slot, const Sampler::Draw& draw, Range rows) const {
  const Batch& batch = slot.batch;
  const BufferView labels = labels_in(slot.staged.view(), batch, batch.samples());
  const Random random = Random(sampler_.seed(), RandomPurpose::kAugmentation).fork(batch.step);
  std::vector<float> original(options_.augmentation.any() ? sample_elements_ : 0);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const std::span sample =
        slot.staged.view().as<float>().subspan(row * sample_elements_, sample_elements_);
    const double label = data_->read(draw.indices[row], original.empty() ? sample : original);
    if (!original.empty()) {
      options_.augmentation.apply(original, batch.sample_shape, random.fork(draw.place_of(row)),
                                  sample);
    }
    if (batch.classes == 0) {
      labels.as<float>()[row] = static_cast<float>(label);
    } else if (label >= 0 && label < static_cast<double>(batch.classes)) {
      labels.as<std::int32_t>()[row] = static_cast<std::int32_t>(label);
    } else {
      throw InputError(fmt::format("sample {} has label {:g}, but labels run from 0 to {}",
                                   draw.indices[row], label, batch.classes - 1));
    }
  }
}

}  // namespace halay
