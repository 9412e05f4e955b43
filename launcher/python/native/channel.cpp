#include "launcher/python/native/channel.h"

#include <numeric>

#include "halay/base/errors.h"

namespace halay::python {
namespace {

namespace nb = nanobind;

constexpr Seconds kSignalInterval{0.05};
/// Producers signal their tensors on this queue. On the compute queue, a later tensor would delay
/// an earlier tensor's collective.
constexpr Queue kInputQueue = Queue::kInput;

}  // namespace

Operation::~Operation() {
  // The arrays of an unfinished operation are leaked, since the negotiator may still write to them.
  if (outcome_.valid() && !done()) new (std::nothrow) std::vector(std::move(arrays_));
}

const collectives::Outcome& Operation::wait() const {
  while (!done()) {
    {
      const nb::gil_scoped_release released;
      if (ends_within(kSignalInterval)) break;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return outcome_.get();
}

std::vector<std::pair<nb::ndarray<nb::array_api>, std::vector<std::int64_t>>> Operation::received()
    const {
  decltype(received()) results;
  for (const auto& [memory, rows] : wait().received) {
    if (memory) results.emplace_back(array_of(memory, arrays_[0].device_id()), rows);
  }
  return results;
}

Operation submit(collectives::Negotiator& channel, collectives::RequestHeader header,
                 const std::vector<Part>& parts) {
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
  if (!arrays.empty() && request.buffers[0].memory == Memory::kDevice) {
    request.header.on_gpu = true;
    request.ready = channel.gpu(arrays[0].device_id()).make_event();
    request.ready->record(kInputQueue);
  }
  return Operation(channel.submit(std::move(request)), std::move(arrays));
}

std::uintptr_t input_stream(collectives::Negotiator& channel, int gpu) {
  return reinterpret_cast<std::uintptr_t>(channel.gpu(gpu).stream(kInputQueue));
}

}  // namespace halay::python
