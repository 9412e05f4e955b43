#pragma once

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "collectives/named/mailbox.h"
#include "collectives/named/negotiator.h"
#include "launcher/python/native/tensors.h"

namespace halay::python {

/// A handle to a submitted request. It keeps the request's arrays alive, and on a GPU they stay
/// alive until the operation has run there.
class Operation {
 public:
  explicit Operation(std::shared_future<collectives::Outcome> outcome,
                     std::vector<Array> arrays = {}, Gpu* gpu = nullptr)
      : outcome_(std::move(outcome)), arrays_(std::move(arrays)), gpu_(gpu) {}
  Operation(Operation&&) = default;
  ~Operation();

  bool done() const { return ends_within(Seconds()); }
  /// Waits for the outcome with the GIL released. Python's signal handlers still run, and may
  /// raise.
  const collectives::Outcome& wait() const;

  /// Like `wait`, but returns false once `limit` has passed.
  bool wait_for(Seconds limit) const;

  // The functions below need an operation that has succeeded. `index` counts the tensors of an
  // allgather or an alltoall.

  /// Returns the number of rows from each rank.
  std::vector<std::int64_t> received_rows(std::size_t index) const;
  /// Returns a result in host memory.
  nanobind::ndarray<nanobind::array_api> received(std::size_t index) const;
  /// Queues a copy of a result on the GPU. The input stream must be waiting for `target`.
  void copy_received(std::size_t index, const Array& target);
  /// Makes a CUDA stream wait for the operation, and for the copies of its results.
  void hold(std::uintptr_t stream) const;
  /// Lets go of the arrays. Whatever may use their memory next must be waiting for the operation.
  void release_arrays() { std::exchange(arrays_, {}); }

 private:
  bool ends_within(Seconds time) const {
    return outcome_.wait_for(time) == std::future_status::ready;
  }

  std::shared_future<collectives::Outcome> outcome_;
  std::vector<Array> arrays_;
  /// This is null for an operation on host memory.
  Gpu* gpu_;
  /// This follows the last copy of a result, if there is one.
  const Event* copied_ = nullptr;
};

/// An array, followed by the `rows` and `row_elements` of its Extent.
using Part = std::tuple<Array, std::vector<std::int64_t>, std::int64_t>;

/// Adds the extents of `parts` to `header`, and submits the request.
Operation submit(collectives::Negotiator& channel, collectives::RequestHeader header,
                 const std::vector<Part>& parts);

/// Makes `array` the buffer of `transfer`, and submits it.
Operation submit(collectives::Mailbox& mailbox, collectives::Transfer transfer, const Array& array);

/// Returns the CUDA stream on which halay receives this GPU's tensors. Their producer must make
/// that stream wait until they are ready.
std::uintptr_t input_stream(collectives::Negotiator& channel, int gpu);

}  // namespace halay::python
