#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "collectives/named/negotiator.h"
#include "launcher/python/native/tensors.h"

namespace halay::python {

/// Something submitted, with the arrays that it works on.
class Operation {
 public:
  explicit Operation(std::shared_future<collectives::Outcome> outcome,
                     std::vector<Array> arrays = {})
      : outcome_(std::move(outcome)), arrays_(std::move(arrays)) {}
  Operation(Operation&&) = default;
  ~Operation();

  bool done() const { return ends_within(Seconds()); }
  /// Lets other threads run, and signal handlers raise.
  const collectives::Outcome& wait() const;
  /// For each tensor of an allgather or an alltoall: the result, and the rows from each rank.
  std::vector<std::pair<nanobind::ndarray<nanobind::array_api>, std::vector<std::int64_t>>>
  received() const;

 private:
  bool ends_within(Seconds time) const {
    return outcome_.wait_for(time) == std::future_status::ready;
  }

  std::shared_future<collectives::Outcome> outcome_;
  std::vector<Array> arrays_;
};

/// An array, with the `rows` and `row_elements` of its extent.
using Part = std::tuple<Array, std::vector<std::int64_t>, std::int64_t>;

/// Gives `notice` the extents of `parts`, and submits it.
Operation submit(collectives::Negotiator& channel, collectives::RequestHeader header,
                 const std::vector<Part>& parts);

/// The stream that a producer of tensors on this GPU must make wait for them.
std::uintptr_t input_stream(collectives::Negotiator& channel, int gpu);

}  // namespace halay::python
