#include "launcher/python/native/channel.h"

#include <algorithm>
#include <bit>
#include <list>
#include <numeric>

#include "halay/base/errors.h"

namespace halay::python {
namespace {

namespace nb = nanobind;

constexpr Seconds kSignalInterval{0.05};
/// Producers signal their tensors on this queue. On the compute queue, a later tensor would delay
/// an earlier tensor's collective.
constexpr Queue kInputQueue = Queue::kInput;

struct InUse {
  std::shared_ptr<Event> until;
  std::vector<Array> arrays;
};

/// Holds the arrays of dropped operations that a GPU may not have run yet. Their framework would
/// otherwise give the memory to another tensor. The GIL guards the list.
std::list<InUse>& arrays_in_use() {
  static auto* const list = new std::list<InUse>;  // No array may be freed after Python has ended.
  return *list;
}

void release_unused_arrays() {
  // Freeing an array may release the GIL, so it happens only once the shared list is complete.
  std::list<InUse> unused;
  std::list<InUse>& all = arrays_in_use();
  while (!all.empty() && all.front().until->reached())
    unused.splice(unused.end(), all, all.begin());
}

}  // namespace

Operation::~Operation() {
  if (!outcome_.valid()) return;
  if (!done() || outcome_.get().still_uses_buffers) {
    // These arrays are leaked, since another thread may still write to them.
    new (std::nothrow) std::vector(std::move(arrays_));
  } else if (const std::shared_ptr<Event>& end = outcome_.get().results.done;
             end && !arrays_.empty()) {
    arrays_in_use().push_back({end, std::move(arrays_)});
  }
}

const collectives::Outcome& Operation::wait() const {
  wait_for(Seconds::max());
  return outcome_.get();
}

bool Operation::wait_for(Seconds limit) const {
  for (const Stopwatch waiting; !done();) {
    const Seconds left = limit - waiting.elapsed();
    if (left <= Seconds()) return false;
    {
      const nb::gil_scoped_release released;
      if (ends_within(std::min(left, kSignalInterval))) break;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return true;
}

std::vector<std::int64_t> Operation::received_rows(std::size_t index) const {
  return wait().results.received.at(index).rows;
}

nb::ndarray<nb::array_api> Operation::received(std::size_t index) const {
  const collectives::Received& result = wait().results.received.at(index);
  if (!result.on_host) throw InputError("the operation has no result in host memory");
  return array_of(result.on_host);
}

void Operation::copy_received(std::size_t index, const Array& target) {
  const collectives::Results& results = wait().results;
  const auto& memory = results.received.at(index).on_gpu;
  const BufferView to = view_of_array(target);
  if (!memory || to.memory != Memory::kDevice || to.bytes() != memory->view.bytes())
    throw InputError("the tensor does not fit the operation's result");
  results.done->hold(kInputQueue);
  gpu_->copy(memory->view, to, kInputQueue);
  memory->read->record(kInputQueue);
  copied_ = memory->read;
}

void Operation::hold(std::uintptr_t stream) const {
  if (const Event* last = copied_ != nullptr ? copied_ : wait().results.done.get())
    gpu_->hold_stream(std::bit_cast<void*>(stream), *last);
}

Operation submit(collectives::Negotiator& channel, collectives::RequestHeader header,
                 const std::vector<Part>& parts) {
  release_unused_arrays();
  collectives::Request request{std::move(header)};
  std::vector<Array> arrays;
  for (const auto& [array, rows, row_elements] : parts) {
    const BufferView buffer = view_of_array(array);
    if (std::reduce(rows.begin(), rows.end()) * row_elements != buffer.elements)
      throw InputError("a tensor's rows do not add up to its size");
    if (!arrays.empty() && buffer.memory != request.buffers[0].memory)
      throw InputError("the tensors of a group must lie on one device");
    request.header.extents.push_back({buffer.type, row_elements, rows});
    request.buffers.push_back(buffer);
    arrays.push_back(array);
  }
  Gpu* gpu = nullptr;
  if (!arrays.empty() && request.buffers[0].memory == Memory::kDevice) {
    gpu = &channel.gpu(arrays[0].device_id());
    request.header.on_gpu = true;
    request.ready = gpu->make_event();
    request.ready->record(kInputQueue);
  }
  return Operation(channel.submit(std::move(request)), std::move(arrays), gpu);
}

Operation submit(collectives::Mailbox& mailbox, collectives::Transfer transfer,
                 const Array& array) {
  transfer.buffer = view_of_array(array);
  if (transfer.buffer.memory != Memory::kHost) throw InputError("a transfer takes host memory");
  return Operation(mailbox.submit(std::move(transfer)), {array});
}

std::uintptr_t input_stream(collectives::Negotiator& channel, int gpu) {
  return reinterpret_cast<std::uintptr_t>(channel.gpu(gpu).stream(kInputQueue));
}

}  // namespace halay::python
