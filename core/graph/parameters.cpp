#include "core/graph/parameters.h"

#include <algorithm>
#include <cmath>

#include "core/base/errors.h"
#include "core/base/random.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr std::int64_t kAlignmentElements = Buffer::kAlignmentBytes / sizeof(float);

/// Calls `pair(index in the saved tensor, index in the arena)` for each element.
template <class Pair>
void for_each_element(const Parameter& parameter, const Pair& pair) {
  const Shape& shape = parameter.spec.shape;
  const std::int64_t outer = parameter.spec.channels_last ? shape[0] : 1;
  const std::int64_t channels = parameter.spec.channels_last ? shape[1] : 1;
  const std::int64_t taps = parameter.range.size() / (outer * channels);
  std::int64_t saved = 0;
  for (std::int64_t row = 0; row < outer; ++row) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        pair(saved++, parameter.range.begin + (row * taps + tap) * channels + channel);
      }
    }
  }
}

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

}  // namespace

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
  for (std::size_t index = graph.nodes().size(); index-- > 0;) {
    const Graph::Node& node = graph.nodes()[index];
    for (const ParameterSpec& spec : node.spec.parameters) {
      const Range range{elements_, elements_ + element_count(spec.shape)};
      parameters_.push_back({node.name + "." + spec.name, spec, index, range});
      elements_ = round_up(range.end, kAlignmentElements);
    }
  }
}

std::int64_t ParameterLayout::parameter_count() const {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.range.size();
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
    tensors.emplace(parameter.name, std::move(tensor));
  }
  return tensors;
}

NamedTensors ParameterLayout::read(Device& device, BufferView arena,
                                   const std::string& prefix) const {
  std::vector<float> host(elements_);
  device.copy_now(arena, view_of(host));
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    Tensor tensor{parameter.spec.shape, std::vector<float>(parameter.range.size())};
    for_each_element(parameter,
                     [&](std::int64_t saved, std::int64_t at) { tensor.values[saved] = host[at]; });
    tensors.emplace(prefix + parameter.name, std::move(tensor));
  }
  return tensors;
}

void ParameterLayout::write(Device& device, BufferView arena, const NamedTensors& tensors,
                            const std::string& prefix) const {
  std::vector<float> host(elements_);
  for (const Parameter& parameter : parameters_) {
    const Tensor& tensor = find_fitting(tensors, prefix + parameter.name, parameter.spec.shape);
    for_each_element(parameter,
                     [&](std::int64_t saved, std::int64_t at) { host[at] = tensor.values[saved]; });
  }
  device.copy_now(view_of(host), arena);
}

}  // namespace halay
