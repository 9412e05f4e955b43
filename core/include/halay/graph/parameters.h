#pragma once

#include "halay/base/tensor.h"
#include "halay/device/device.h"
#include "halay/graph/graph.h"

namespace halay {

/// Internal.
struct Parameter {
  /// "conv1.weight".
  std::string name;
  ParameterSpec spec;
  std::size_t node = 0;
  /// Its place in an arena, which is as large in every part of a split model.
  Range range;
  /// Of its outermost axis, those that this part holds: all, unless its layer is split.
  Range rows;

  bool is_split() const { return rows.size() < spec.shape[0]; }
  std::int64_t row_elements() const { return element_count(spec.shape) / spec.shape[0]; }
  /// The shape that ops see.
  Shape arena_shape() const;

  /// Some of `rows`, in PyTorch's layout.
  std::vector<float> read(Device& device, BufferView arena, Range some) const;
  void write(Device& device, BufferView arena, Range some, std::vector<float> values) const;
};

/// Internal. Where each parameter of a graph lies in a flat arena. Weights, gradients and optimizer
/// state all use it. Parameters come in the order that backward finishes their gradients, so the
/// part that is ready is always a prefix. Statistics come last. The gaps that align them all hold
/// zeros.
class ParameterLayout {
 public:
  /// A layer is split if it can be, and has this many weights.
  static constexpr std::int64_t kSplitElements = 1 << 16;

  /// That of one part of the model, with its large layers divided into `parts`.
  explicit ParameterLayout(const Graph& graph, std::int64_t parts = 1, std::int64_t part = 0);

  std::int64_t parts() const { return parts_; }
  std::int64_t part() const { return part_; }
  /// The runs of an arena that are split, or else those that every part holds alike.
  std::vector<Range> runs(bool split) const;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// The arena's size, gaps included.
  std::int64_t elements() const { return elements_; }
  /// The part before the statistics, which is all that optimizer state needs.
  std::int64_t trained_elements() const { return trained_elements_; }
  std::int64_t parameter_count() const;

  /// Split tensors are made as they are fetched.
  NamedTensors initial_values(std::uint64_t seed) const;

  /// Copies the parameters that `arena` holds out as tensors in PyTorch's layouts, each named
  /// `prefix` and its name. It leaves out those that are split.
  NamedTensors read(Device& device, BufferView arena, const std::string& prefix = "") const;

  /// The reverse, with this part's rows of those. If a tensor is missing, misshapen or not finite,
  /// throws InputError and leaves the arena as it was. Other tensors are ignored.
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
