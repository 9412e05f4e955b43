#include "core/graph/parameters.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/base/random.h"
#include "core/base/tensor_checks.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// Treats each block of `entry` values as a matrix of `height` rows, and transposes it.
std::vector<float> with_inner_axes_swapped(const std::vector<float>& values, std::size_t entry,
                                           std::size_t height) {
  const std::size_t width = entry / height;
  std::vector<float> swapped(values.size());
  for (std::size_t first = 0; first < swapped.size(); first += entry) {
    for (std::size_t row = 0; row < height; ++row) {
      for (std::size_t column = 0; column < width; ++column) {
        swapped[first + column * height + row] = values[first + row * width + column];
      }
    }
  }
  return swapped;
}

void copy_now(Device& device, BufferView from, BufferView to) {
  if (from.memory != Memory::kHost || to.memory != Memory::kHost) return device.copy_now(from, to);
  std::copy_n(from.data, from.bytes(), to.data);
}

bool has_tied_parameter(const Graph& graph, const Graph::Node& node) {
  for (const ParameterSpec& spec : node.spec.parameters) {
    const std::string name = node.name + '.' + spec.name;
    for (const auto& [alias, owner] : graph.ties()) {
      if (name == alias || name == owner) return true;
    }
  }
  return false;
}

bool is_worth_splitting(const Graph& graph, const Graph::Node& node, std::int64_t parts) {
  if (node.spec.parameters.empty() || has_tied_parameter(graph, node)) return false;
  const ParameterSpec& weight = node.spec.parameters[0];
  return weight.divisible && weight.shape[0] >= parts &&
         element_count(weight.shape) >= ParameterLayout::kSplitElements;
}

/// Returns the sum of four uniform numbers, scaled to a deviation of 1. Unlike a logarithm, it has
/// the same bits with any standard library.
float nearly_normal(std::uint64_t bits) {
  std::int64_t sum = -0x1FFFE;
  for (; bits != 0; bits >>= 16U) sum += static_cast<std::int64_t>(bits & 0xFFFFU);
  return static_cast<float>(sum) * (std::numbers::sqrt3_v<float> / 0x1p16F);
}

std::vector<float> initial_rows(const ParameterSpec& spec, const Random& random, Range rows) {
  const std::int64_t width = element_count(spec.shape) / spec.shape[0];
  const std::int64_t first = rows.begin * width;
  std::vector<float> values(rows.size() * width);
  for (std::int64_t index = first; index < first + std::ssize(values); ++index) {
    if (index >= spec.ones.begin && index < spec.ones.end) {
      values[index - first] = 1;
    } else if (spec.initial_deviation > 0) {
      values[index - first] = nearly_normal(random.bits(index)) * spec.initial_deviation;
    } else if (spec.initial_bound > 0) {
      values[index - first] = (2 * random.uniform(index) - 1) * spec.initial_bound;
    }
  }
  return values;
}

}  // namespace

Shape Parameter::arena_shape() const {
  Shape shape = spec.shape;
  shape[0] = rows.size();
  if (spec.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

Range Parameter::elements_of(Range some) const {
  const std::int64_t begin = range.begin + (some.begin - rows.begin) * row_elements();
  return {begin, begin + some.size() * row_elements()};
}

std::vector<float> Parameter::read(Device& device, const ArenaView& arena, Range some) const {
  const Range all = elements_of(some);
  std::vector<float> values(all.size());
  for (const Range part : arena.stored(all)) {
    copy_now(device, arena.slice(part),
             view_of(values).slice({part.begin - all.begin, part.end - all.begin}));
  }
  return in_pytorch_layout(std::move(values));
}

std::vector<float> Parameter::in_pytorch_layout(std::vector<float> values) const {
  if (!spec.channels_last) return values;
  return with_inner_axes_swapped(values, row_elements(), row_elements() / spec.shape[1]);
}

void Parameter::write(Device& device, const ArenaView& arena, Range some,
                      std::vector<float> values) const {
  if (spec.channels_last) values = with_inner_axes_swapped(values, row_elements(), spec.shape[1]);
  const Range all = elements_of(some);
  for (const Range part : arena.stored(all)) {
    copy_now(device, view_of(values).slice({part.begin - all.begin, part.end - all.begin}),
             arena.slice(part));
  }
}

ParameterLayout::ParameterLayout(const Graph& graph, std::int64_t parts, std::int64_t part)
    : parts_(parts), part_(part) {
  const bool is_transformer = graph.is_transformer();
  for (const bool statistics : {false, true}) {
    for (std::size_t index = graph.nodes().size(); index-- > 0;) {
      const Graph::Node& node = graph.nodes()[index];
      for (const ParameterSpec& spec : node.spec.parameters) {
        if (spec.statistic != statistics || graph.ties().contains(node.name + '.' + spec.name))
          continue;
        const std::int64_t shares = is_worth_splitting(graph, node, parts) ? parts : 1;
        const std::int64_t size =
            divide_up(spec.shape[0], shares) * (element_count(spec.shape) / spec.shape[0]);
        parameters_.push_back({node.name + "." + spec.name,
                               spec,
                               index,
                               {0, size},
                               share_of(spec.shape[0], shares, part % shares),
                               spec.shape.size() > 1 || !is_transformer,
                               parameters_.size()});
      }
    }
  }
  std::stable_partition(parameters_.begin(), parameters_.end(),
                        [](const Parameter& each) { return !each.spec.frozen; });
  for (Parameter& parameter : parameters_) {
    parameter.range = {elements_, elements_ + parameter.range.size()};
    elements_ = round_up(parameter.range.end, kAlignmentElements);
    if (parameter.spec.frozen) continue;
    gradient_elements_ = elements_;
    if (!parameter.spec.statistic) trained_elements_ = elements_;
  }
}

std::vector<Range> ParameterLayout::runs(bool split) const {
  std::vector<Range> found;
  for (const Parameter& parameter : parameters_) {
    if (parameter.is_split() != split) continue;
    if (found.empty() || found.back().end < parameter.range.begin) found.push_back(parameter.range);
    found.back().end = round_up(parameter.range.end, kAlignmentElements);
  }
  return found;
}

std::int64_t ParameterLayout::parameter_count() const {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters_) {
    count += parameter.spec.statistic ? 0 : element_count(parameter.spec.shape);
  }
  return count;
}

std::span<const Parameter> ParameterLayout::parameters_in(const ArenaView& arena) const {
  return {parameters_.begin(),
          std::partition_point(parameters_.begin(), parameters_.end(), [&](const Parameter& each) {
            return each.range.end <= arena.elements;
          })};
}

NamedTensors ParameterLayout::initial_values(std::uint64_t seed) const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    const Random random = Random(seed, RandomPurpose::kWeights).fork(parameter.stream);
    tensors[parameter.name] = {.shape = parameter.spec.shape,
                               .fetch = std::bind_front(initial_rows, parameter.spec, random)};
  }
  return tensors;
}

NamedTensors ParameterLayout::view(Device& device, const ArenaView& arena,
                                   const std::string& prefix) const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_in(arena)) {
    if (parameter.is_spread(arena)) continue;
    tensors[prefix + parameter.name] = {
        .shape = parameter.spec.shape,
        .fetch = [&, arena](Range rows) { return parameter.read(device, arena, rows); }};
  }
  return tensors;
}

void ParameterLayout::write(Device& device, const ArenaView& arena, const NamedTensors& tensors,
                            const std::string& prefix) const {
  for (const Parameter& parameter : parameters_in(arena))
    find_fitting(tensors, prefix + parameter.name, parameter.spec.shape);
  write_unchecked(device, arena, tensors, prefix);
}

void ParameterLayout::write_unchecked(Device& device, const ArenaView& arena,
                                      const NamedTensors& tensors,
                                      const std::string& prefix) const {
  for (const Parameter& parameter : parameters_in(arena)) {
    const Tensor& tensor = tensors.at(prefix + parameter.name);
    for (const Range rows : pieces_of(tensor.shape, parameter.rows)) {
      if (!arena.stored(parameter.elements_of(rows)).empty())
        parameter.write(device, arena, rows, tensor.rows(rows));
    }
  }
}

}  // namespace halay
