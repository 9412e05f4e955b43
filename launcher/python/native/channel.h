#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "collectives/named/negotiator.h"
#include "launcher/python/native/tensors.h"

namespace halay::python {

/// A handle to a submitted request. It keeps the request's arrays alive.
class Operation {
 public:
  explicit Operation(std::shared_future<collectives::Outcome> outcome,
                     std::vector<Array> arrays = {})
      : outcome_(std::move(outcome)), arrays_(std::move(arrays)) {}
  Operation(Operation&&) = default;
  ~Operation();

  bool done() const { return ends_within(Seconds()); }
  /// Waits for the outcome with the GIL released. Python's signal handlers still run, and may
  /// raise.
  const collectives::Outcome& wait() const;
  /// Returns, for each tensor of an allgather or an alltoall, the result and the number of rows
  /// from each rank.
  std::vector<std::pair<nanobind::ndarray<nanobind::array_api>, std::vector<std::int64_t>>>
  received() const;

 private:
  bool ends_within(Seconds time) const {
    return outcome_.wait_for(time) == std::future_status::ready;
  }

  std::shared_future<collectives::Outcome> outcome_;
  std::vector<Array> arrays_;
};

/// An array, followed by the `rows` and `row_elements` of its Extent.
using Part = std::tuple<Array, std::vector<std::int64_t>, std::int64_t>;

/// Adds the extents of `parts` to `header`, and submits the request.
Operation submit(collectives::Negotiator& channel, collectives::RequestHeader header,
                 const std::vector<Part>& parts);

/// Returns the CUDA stream on which halay receives this GPU's tensors. Their producer must make
/// that stream wait until they are ready.
std::uintptr_t input_stream(collectives::Negotiator& channel, int gpu);

}  // namespace halay::python
