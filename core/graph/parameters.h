#pragma once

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

  bool is_split() const { return rows.size() < spec.shape[0]; }
  std::int64_t row_elements() const { return element_count(spec.shape) / spec.shape[0]; }
  /// Returns the shape that ops see.
  Shape arena_shape() const;

  /// These copy `some` of the stored rows from or to the host, in PyTorch's layout.
  std::vector<float> read(Device& device, BufferView arena, Range some) const;
  void write(Device& device, BufferView arena, Range some, std::vector<float> values) const;
};

/// Says where each parameter of a graph lies in a flat arena. Weights, gradients and optimizer
/// state all have this layout. A tied tensor lies at its earliest layer. Parameters come in the
/// order that backward finishes their gradients, so the part that is ready is always a prefix.
/// Statistics come last. The gaps that align them all hold zeros.
class ParameterLayout {
 public:
  /// A layer is split if it supports that, and has at least this many weights.
  static constexpr std::int64_t kSplitElements = 1 << 16;

  /// Lays out one part of a model whose large layers are divided into `parts`.
  explicit ParameterLayout(const Graph& graph, std::int64_t parts = 1, std::int64_t part = 0);

  std::int64_t parts() const { return parts_; }
  std::int64_t part() const { return part_; }
  /// Returns the ranges of an arena that hold split parameters, or else those that hold the others.
  std::vector<Range> runs(bool split) const;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// Returns the arena's size, including the gaps.
  std::int64_t elements() const { return elements_; }
  /// Returns the size without the statistics, which is the size of the optimizer's arenas.
  std::int64_t trained_elements() const { return trained_elements_; }
  std::int64_t parameter_count() const;

  /// The values of a split tensor are generated only when they are fetched.
  NamedTensors initial_values(std::uint64_t seed) const;

  /// Copies the parameters that `arena` holds out as tensors in PyTorch's layouts, each named
  /// `prefix` and its name. It leaves out those that are split.
  NamedTensors read(Device& device, BufferView arena, const std::string& prefix = "") const;

  /// Copies tensors into `arena`; of a split one, only this rank's rows. If a tensor is missing,
  /// misshapen or not finite, throws InputError and leaves the arena as it was. Other tensors are
  /// ignored.
  void write(Device& device, BufferView arena, const NamedTensors& tensors,
             const std::string& prefix = "") const;

 private:
  std::int64_t parts_;
  std::int64_t part_;
  std::vector<Parameter> parameters_;
  std::int64_t elements_ = 0;
  std::int64_t trained_elements_ = 0;
};

}  // namespace halay
