#pragma once

#include <optional>

#include "core/backends/cuda/cudnn_graph.h"
#include "halay/device/ops.h"

namespace halay::cuda {

/// Says where the values of one of a graph's tensors lie.
struct GraphBinding {
  /// On each route but kDirect, the tensor lies in the workspace.
  enum class Route : std::uint8_t {
    kDirect,
    /// The operand is first copied there, with zeros in the channels that it lacks.
    kCopyIn,
    /// The operand's patches under `window` are first copied there, one for each pixel.
    kCopyPatches,
    /// The result then replaces the operand, or is added to it.
    kCopyOut,
    kAddOut,
    /// cuDNN insists on writing this result, but nothing reads it.
    kDiscard
  };

  int tensor = 0;
  ops::Operand operand;
  Route route = Route::kDirect;
  /// The tensor starts this many elements into the operand.
  std::int64_t offset = 0;
  ops::Window window;
};

/// How a graph computes an op.
struct GraphCall {
  GraphSpec graph;
  std::vector<GraphBinding> bindings;
  /// The part of the op that the graph leaves to the plain path.
  std::optional<ops::Op> rest;
  /// If this is set, the graph is the weight gradient of a window of one pixel, which cuBLASLt
  /// computes. cuDNN's result was off by over 1% on an H100.
  bool is_matrix_product = false;
};

/// Returns the call that computes `op` on a GPU of this compute capability. There is
/// none for an op in float32, or of a kind that has no graph. Throws Unsupported if this op must
/// not run as a graph, although others of its kind do.
std::optional<GraphCall> graph_call(const ops::Op& op, int capability);

}  // namespace halay::cuda
