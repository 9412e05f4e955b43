#include "core/graph/batch_binding.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"

namespace halay {
namespace {

const BatchTensor& find_tensor(const Graph& graph, const Batch& batch, const std::string& name) {
  if (const BatchTensor* found = batch.find(name)) return *found;
  std::vector<std::string> names;
  for (const BatchTensor& tensor : batch.tensors) names.push_back(tensor.spec.name);
  throw InputError(fmt::format("model {} needs a tensor named {}, but the data has only {}",
                               graph.name(), name, fmt::join(names, ", ")));
}

void check_input(const Graph& graph, const TensorSpec& wanted, const TensorSpec& given) {
  if (given.shape == wanted.shape) return;
  throw InputError(fmt::format("model {} takes {} of {}, but the data has {}", graph.name(),
                               graph.inputs().size() == 1 ? "samples" : "its " + wanted.name,
                               shape_text(wanted.shape), shape_text(given.shape)));
}

void check_target(const Graph& graph, const TensorSpec& wanted, const TensorSpec& given) {
  if (without_trailing_ones(given.shape) != without_trailing_ones(wanted.shape)) {
    throw InputError(fmt::format(
        "model {} gives {} for a sample, so its loss needs a {} of {}, but the data's is {}",
        graph.name(), shape_text(graph.output_shape()), wanted.name, shape_text(wanted.shape),
        shape_text(given.shape)));
  }
  // The loader has checked every class against `given.classes`, which keeps kernels within bounds.
  if ((given.classes == 0) != (wanted.classes == 0)) {
    throw InputError(fmt::format(
        "model {} and the data differ in whether labels are classes or numbers", graph.name()));
  }
  if (given.classes > wanted.classes) {
    throw InputError(fmt::format("model {} has {} outputs, but the data has {} classes",
                                 graph.name(), wanted.classes, given.classes));
  }
}

void check_weights(const Graph& graph, const Shape& terms, const Shape& weights) {
  const Shape leading = without_trailing_ones(weights);
  if (std::mismatch(leading.begin(), leading.end(), terms.begin(), terms.end()).first ==
      leading.end())
    return;
  throw InputError(fmt::format(
      "the loss of model {} has terms of {} for a sample, which weights of {} do not fit",
      graph.name(), shape_text(terms), shape_text(weights)));
}

}  // namespace

Shape without_trailing_ones(Shape shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

BatchBinding bind_batch(const Graph& graph, const LossSpec* loss, const Batch& batch) {
  BatchBinding binding;
  const auto take = [&](const std::string& name) -> const TensorSpec& {
    const BatchTensor& tensor = find_tensor(graph, batch, name);
    binding.values.push_back(tensor.values);
    binding.types.tensors.push_back(tensor.spec.type);
    return tensor.spec;
  };
  for (const TensorSpec& input : graph.inputs()) check_input(graph, input, take(input.name));
  if (loss == nullptr) return binding;

  for (const TensorSpec& target : loss->targets) check_target(graph, target, take(target.name));
  if (batch.find(TensorSpec::kWeight) != nullptr) {
    const Shape& weights = take(TensorSpec::kWeight).shape;
    check_weights(graph, loss->terms, weights);
    binding.types.weights_per_sample = element_count(weights);
  }
  return binding;
}

BatchTypes declared_types(const Graph& graph, const LossSpec& loss) {
  BatchTypes types;
  for (const TensorSpec& input : graph.inputs()) types.tensors.push_back(input.type);
  for (const TensorSpec& target : loss.targets) types.tensors.push_back(target.type);
  return types;
}

BatchCounts count_batch(const LossSpec& loss, const Batch& batch) {
  const std::int64_t terms = element_count(loss.terms);
  const std::int64_t samples = batch.samples();
  const BatchTensor* weights = batch.find(TensorSpec::kWeight);
  if (weights == nullptr) return {samples, samples * terms, static_cast<double>(samples * terms)};
  const std::int64_t terms_per_weight = terms / element_count(weights->spec.shape);
  return {samples, batch.nonzero_weights * terms_per_weight,
          batch.weight_sum * static_cast<double>(terms_per_weight)};
}

BatchCounts allreduce_counts(Communicator& group, const BatchCounts& own) {
  std::array sums{static_cast<double>(own.samples), static_cast<double>(own.targets), own.weight};
  group.allreduce(view_of(sums));
  return {static_cast<std::int64_t>(sums[0]), static_cast<std::int64_t>(sums[1]), sums[2]};
}

}  // namespace halay
