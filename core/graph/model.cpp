#include "halay/graph/model.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/base/tensor_checks.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/graph/model_impl.h"

namespace halay {
namespace {

constexpr const char* kBatchCountName = "num_batches_tracked";

/// Returns the tensors that PyTorch's state has beside the parameters.
NamedTensors extra_state(const Model& model) {
  NamedTensors tensors;
  for (const Parameter& parameter : layout_of(model).parameters()) {
    const std::string layer = model.graph().nodes()[parameter.node].name + '.';
    if (parameter.spec.statistic) {
      const std::string name = layer + kBatchCountName;
      const std::int64_t batches =
          parameter.spec.frozen ? model.impl().frozen_batches[name] : model.impl().batches_tracked;
      tensors[name] = {{}, {static_cast<float>(batches)}, true};
    }
    if (!parameter.spec.second_term.empty()) {
      tensors[layer + parameter.spec.second_term] = {parameter.spec.shape,
                                                     std::vector<float>(parameter.range.size())};
    }
  }
  return tensors;
}

void load_batch_counts(Model& model, const NamedTensors& tensors) {
  model.impl().batches_tracked = 0;
  for (const Parameter& parameter : layout_of(model).parameters()) {
    if (!parameter.spec.statistic) continue;
    const auto found =
        tensors.find(model.graph().nodes()[parameter.node].name + '.' + kBatchCountName);
    if (found == tensors.end() || found->second.values.size() != 1) continue;
    const float count = found->second.values[0];
    (parameter.spec.frozen ? model.impl().frozen_batches[found->first]
                           : model.impl().batches_tracked) =
        count > 0 && count < 1e18F ? static_cast<std::int64_t>(count) : 0;
  }
}

/// PyTorch's state has a tied tensor under each of its names, and this keeps only halay's.
void merge_tied(const Graph& graph, NamedTensors& tensors) {
  for (const auto& [alias, name] : graph.ties()) {
    const auto entry = tensors.extract(alias);
    if (entry.empty()) continue;
    const Tensor& copy = entry.mapped();
    const Tensor& kept = tensors.try_emplace(name, copy).first->second;
    bool is_same = kept.shape == copy.shape && !copy.shape.empty();
    for (const Range rows : is_same ? pieces_of(copy.shape) : std::vector<Range>())
      is_same = is_same && kept.rows(rows) == copy.rows(rows);
    if (is_same) continue;
    throw InputError(
        fmt::format("tensors {} and {} differ, but {} ties them", name, alias, graph.name()));
  }
}

}  // namespace

Model::Model(Graph graph, Device& device, const ModelOptions& options)
    : metadata(graph.metadata), impl_(std::make_unique<Impl>(std::move(graph), device, options)) {}

Model::Model(Model&& other) noexcept = default;
Model::~Model() = default;

const Graph& Model::graph() const { return impl_->graph(); }
Device& Model::device() const { return impl_->device(); }
const ModelOptions& Model::options() const { return impl_->options(); }
BufferView Model::weights() const { return impl_->parameters().weights().values; }
BufferView Model::gradients() const { return impl_->parameters().gradients().values; }

Communicator& Model::replicas_in(Communicator& group) const {
  return options().split != nullptr ? options().split->replicas() : group;
}

void Model::prepare_training(std::int64_t samples) { impl_->prepare_training(samples); }
void Model::prepare_evaluation(std::int64_t samples) { impl_->prepare_evaluation(samples); }
void Model::forward_backward(const Batch& batch) { impl_->forward_backward(batch); }
std::vector<float> Model::outputs(const Batch& batch) { return impl_->outputs(batch); }
std::vector<float> Model::outputs(std::span<const float> samples) {
  return impl_->outputs(samples);
}

NamedTensors Model::state() const {
  NamedTensors tensors = view_state(*this);
  fetch_all(tensors);
  return tensors;
}

void Model::load_state(NamedTensors tensors) { halay::load_state(*this, std::move(tensors)); }

NamedTensors view_state(const Model& model) {
  NamedTensors tensors = layout_of(model).view(model.device(), parameters_of(model).weights());
  tensors.merge(extra_state(model));
  return tensors;
}

NamedTensors load_state(Model& model, NamedTensors tensors) {
  const Graph& graph = model.graph();
  merge_tied(graph, tensors);
  std::set<std::string> known;
  for (const Parameter& parameter : layout_of(model).parameters()) {
    known.insert(parameter.name);
    if (parameter.spec.second_term.empty()) continue;
    const std::string name = graph.nodes()[parameter.node].name + '.' + parameter.spec.second_term;
    const Tensor& term = find_fitting(tensors, name, parameter.spec.shape);
    find_fitting(tensors, parameter.name, parameter.spec.shape);
    std::vector<float>& sum = tensors[parameter.name].values;
    std::transform(sum.begin(), sum.end(), term.values.begin(), sum.begin(), std::plus());
  }

  const NamedTensors extras = extra_state(model);
  for (const auto& [name, tensor] : tensors) {
    if (!known.contains(name) && !extras.contains(name))
      throw InputError(fmt::format("tensor {} has no place in {}", name, graph.name()));
  }
  layout_of(model).write(model.device(), parameters_of(model).weights(), tensors);
  load_batch_counts(model, tensors);
  return tensors;
}

}  // namespace halay
