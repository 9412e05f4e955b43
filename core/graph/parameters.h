#pragma once

#include "core/graph/shards.h"
#include "halay/base/tensor.h"
#include "halay/device/device.h"
#include "halay/graph/graph.h"

namespace halay {

/// A parameter of a graph, and its place in the arenas.
struct Parameter {
  /// The full name, such as "conv1.weight".
  std::string name;
  ParameterSpec spec;
  std::size_t node = 0;
  /// The elements that it takes in an arena. Every part of a split model gives it as many.
  Range range;
  /// The rows of axis 0 that this rank stores. That is all of them, unless the layer is split.
  Range rows;
  /// Weight decay spares a transformer's biases and norms.
  bool decays = true;
  /// The random stream of its initial values, which freezing does not change.
  std::uint64_t stream = 0;

  bool is_split() const { return rows.size() < spec.shape[0]; }
  /// Returns whether other ranks hold some of its values in this arena.
  bool is_spread(const ArenaView& arena) const { return is_split() || arena.shards != nullptr; }
  std::int64_t row_elements() const { return element_count(spec.shape) / spec.shape[0]; }
  /// Returns the elements that `some` of the stored rows take in an arena.
  Range elements_of(Range some) const;
  /// Returns the shape that ops see.
  Shape arena_shape() const;

  /// Turns whole rows from the arena's layout into PyTorch's.
  std::vector<float> in_pytorch_layout(std::vector<float> values) const;

  /// These copy `some` of the stored rows from or to the host, in PyTorch's layout. Values in other
  /// ranks' shards are read as zeros, and are not written. Any thread may read host memory.
  std::vector<float> read(Device& device, const ArenaView& arena, Range some) const;
  void write(Device& device, const ArenaView& arena, Range some, std::vector<float> values) const;
};

/// Says where each parameter of a graph lies in a flat arena. Weights, gradients and optimizer
/// state all have this layout. A tied tensor lies at its earliest layer. Parameters come in the
/// order that backward finishes their gradients, so the part that is ready is always a prefix.
/// Statistics follow, and frozen tensors come last. The gaps that align them all hold zeros.
class ParameterLayout {
 public:
  /// A layer is split if it supports that, and has at least this many weights.
  static constexpr std::int64_t kSplitElements = 1 << 16;
  /// Every parameter starts at a multiple of this.
  static constexpr std::int64_t kAlignmentElements = Buffer::kAlignmentBytes / sizeof(float);

  /// Lays out one part of a model whose large layers are divided into `parts`.
  explicit ParameterLayout(const Graph& graph, std::int64_t parts = 1, std::int64_t part = 0);

  std::int64_t parts() const { return parts_; }
  std::int64_t part() const { return part_; }
  /// Returns the ranges of an arena that hold split parameters, or else those that hold the others.
  std::vector<Range> runs(bool split) const;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// Returns the arena's size, including the gaps.
  std::int64_t elements() const { return elements_; }
  /// Returns the size without the frozen tensors, which is the size of the gradients' arena.
  std::int64_t gradient_elements() const { return gradient_elements_; }

  /// Returns the size without the statistics too, which is the size of the optimizer's arenas.
  std::int64_t trained_elements() const { return trained_elements_; }
  /// Returns whether training takes statistics of its batches.
  bool has_statistics() const { return trained_elements_ < gradient_elements_; }

  std::int64_t parameter_count() const;

  /// Returns the parameters that lie in an arena, which may be one of the shorter ones.
  std::span<const Parameter> parameters_in(const ArenaView& arena) const;

  /// The values are generated only when they are fetched.
  NamedTensors initial_values(std::uint64_t seed) const;

  /// Returns the parameters that this rank holds whole in `arena`, as tensors in PyTorch's layouts,
  /// each named `prefix` and its name. They are copied out only when they are fetched.
  NamedTensors view(Device& device, const ArenaView& arena, const std::string& prefix = "") const;

  /// Copies this rank's part of the tensors into `arena`. If a tensor is missing, misshapen or not
  /// finite, throws InputError and leaves the arena as it was. Other tensors are ignored.
  void write(Device& device, const ArenaView& arena, const NamedTensors& tensors,
             const std::string& prefix = "") const;
  void write_unchecked(Device& device, const ArenaView& arena, const NamedTensors& tensors,
                       const std::string& prefix = "") const;

 private:
  std::int64_t parts_;
  std::int64_t part_;
  std::vector<Parameter> parameters_;
  std::int64_t elements_ = 0;
  std::int64_t gradient_elements_ = 0;
  std::int64_t trained_elements_ = 0;
};

}  // namespace halay
