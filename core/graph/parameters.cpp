#include "core/graph/parameters.h"

#include <algorithm>
#include <cmath>

#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr std::int64_t kAlignmentElements = Buffer::kAlignmentBytes / sizeof(float);

/// Transposes each entry of the outermost axis, read as a matrix of `height` rows.
std::vector<float> with_inner_axes_swapped(const Tensor& tensor, std::size_t height) {
  const std::size_t entry = tensor.values.size() / tensor.shape[0];
  const std::size_t width = entry / height;
  std::vector<float> swapped(tensor.values.size());
  for (std::size_t first = 0; first < swapped.size(); first += entry) {
    for (std::size_t row = 0; row < height; ++row) {
      for (std::size_t column = 0; column < width; ++column) {
        swapped[first + column * height + row] = tensor.values[first + row * width + column];
      }
    }
  }
  return swapped;
}

}  // namespace

const Tensor& find_fitting(const NamedTensors& tensors, const std::string& name,
                           const Shape& shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw InputError(fmt::format("tensor {} is missing", name));
  const Tensor& tensor = found->second;
  if (tensor.shape != shape || std::ssize(tensor.values) != element_count(shape)) {
    throw InputError(fmt::format("tensor {} has shape {}, but the model needs {}", name,
                                 shape_text(tensor.shape), shape_text(shape)));
  }
  if (!is_finite(tensor)) throw InputError(fmt::format("tensor {} holds NaN or infinity", name));
  return tensor;
}

bool is_finite(const Tensor& tensor) {
  return std::all_of(tensor.values.begin(), tensor.values.end(),
                     [](float value) { return std::isfinite(value); });
}

Shape Parameter::arena_shape() const {
  Shape shape = spec.shape;
  if (spec.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

ParameterLayout::ParameterLayout(const Graph& graph) {
  for (const bool statistics : {false, true}) {
    trained_elements_ = elements_;
    for (std::size_t index = graph.nodes().size(); index-- > 0;) {
      const Graph::Node& node = graph.nodes()[index];
      for (const ParameterSpec& spec : node.spec.parameters) {
        if (spec.statistic != statistics) continue;
        const Range range{elements_, elements_ + element_count(spec.shape)};
        parameters_.push_back({node.name + "." + spec.name, spec, index, range});
        elements_ = round_up(range.end, kAlignmentElements);
      }
    }
  }
}

std::int64_t ParameterLayout::parameter_count() const {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters_) {
    count += parameter.spec.statistic ? 0 : parameter.range.size();
  }
  return count;
}

NamedTensors ParameterLayout::initial_values(std::uint64_t seed) const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    const Random random = Random(seed, RandomPurpose::kWeights).fork(tensors.size());
    const float bound = parameter.spec.initial_bound;
    Tensor tensor{parameter.spec.shape, std::vector<float>(parameter.range.size())};
    for (std::size_t index = 0; bound > 0 && index < tensor.values.size(); ++index) {
      tensor.values[index] = (2 * random.uniform(index) - 1) * bound;
    }
    std::fill_n(tensor.values.begin() + parameter.spec.ones.begin, parameter.spec.ones.size(),
                1.0F);
    tensors.emplace(parameter.name, std::move(tensor));
  }
  return tensors;
}

NamedTensors ParameterLayout::read(Device& device, BufferView arena,
                                   const std::string& prefix) const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    if (parameter.range.end > arena.elements) break;
    Tensor tensor{parameter.spec.shape, std::vector<float>(parameter.range.size())};
    device.copy_now(arena.slice(parameter.range), view_of(tensor.values));
    if (parameter.spec.channels_last)
      tensor.values =
          with_inner_axes_swapped(tensor, tensor.values.size() / tensor.shape[0] / tensor.shape[1]);
    tensors.emplace(prefix + parameter.name, std::move(tensor));
  }
  return tensors;
}

void ParameterLayout::write(Device& device, BufferView arena, const NamedTensors& tensors,
                            const std::string& prefix) const {
  const auto held = std::partition_point(
      parameters_.begin(), parameters_.end(),
      [&](const Parameter& parameter) { return parameter.range.end <= arena.elements; });
  const std::span parameters(parameters_.begin(), held);
  for (const Parameter& parameter : parameters)
    find_fitting(tensors, prefix + parameter.name, parameter.spec.shape);
  for (const Parameter& parameter : parameters) {
    const Tensor& tensor = tensors.at(prefix + parameter.name);
    std::vector<float> values = parameter.spec.channels_last
                                    ? with_inner_axes_swapped(tensor, tensor.shape[1])
                                    : tensor.values;
    device.copy_now(view_of(values), arena.slice(parameter.range));
  }
}

}  // namespace halay
