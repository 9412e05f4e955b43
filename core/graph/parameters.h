#pragma once

#include "core/base/tensor.h"
#include "core/device/device.h"
#include "core/graph/graph.h"

namespace halay {

struct Parameter {
  /// "conv1.weight".
  std::string name;
  ParameterSpec spec;
  std::size_t node = 0;
  /// Its elements in an arena.
  Range range;

  /// The shape that ops see.
  Shape arena_shape() const;
};

/// Where each parameter of a graph lies in a flat arena. Weights, gradients and optimizer state
/// all use it. Parameters come in the order that backward finishes their gradients, so the part
/// that is ready is always a prefix. Statistics come last. The gaps that align them all hold zeros.
class ParameterLayout {
 public:
  explicit ParameterLayout(const Graph& graph);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// The arena's size, gaps included.
  std::int64_t elements() const { return elements_; }
  /// The part before the statistics, which is all that optimizer state needs.
  std::int64_t trained_elements() const { return trained_elements_; }
  std::int64_t parameter_count() const;

  NamedTensors initial_values(std::uint64_t seed) const;

  /// Copies the parameters that `arena` holds out as tensors in PyTorch's layouts, each named
  /// `prefix` and its name.
  NamedTensors read(Device& device, BufferView arena, const std::string& prefix = "") const;

  /// The reverse. If a tensor is missing, misshapen or not finite, throws InputError and leaves
  /// the arena as it was. Other tensors are ignored.
  void write(Device& device, BufferView arena, const NamedTensors& tensors,
             const std::string& prefix = "") const;

 private:
  std::vector<Parameter> parameters_;
  std::int64_t elements_ = 0;
  std::int64_t trained_elements_ = 0;
};

/// Throws InputError unless `tensors` has a finite one of this name and shape.
const Tensor& find_fitting(const NamedTensors& tensors, const std::string& name,
                           const Shape& shape);

/// Whether no value is NaN or infinite.
bool is_finite(const Tensor& tensor);

}  // namespace halay
