#include "launcher/python/trainer/predictor.h"

#include <algorithm>
#include <bit>
#include <set>

#include "core/base/cores.h"
#include "core/base/environment.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/split_reading.h"
#include "core/graph/model_impl.h"
#include "core/io/unicode.h"
#include "launcher/runtime/device_choice.h"

namespace halay::python {
namespace {

std::size_t find_node(const Graph& graph, const std::string& name) {
  const std::vector<Graph::Node>& nodes = graph.nodes();
  for (std::size_t index = nodes.size(); index-- > 0;) {
    const Graph::Node& node = nodes[index];
    if (name.empty() && !node.spec.parameters.empty()) return node.inputs[0].node;
    if (node.name == name) return index;
  }
  std::vector<std::string> names;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) names.push_back(node->name);
  throw InputError(fmt::format("{} has no layer {}; from its end, it has {}", graph.name(),
                               quoted_start(name), abridged(names, 24)));
}

/// Returns the layers of `whole` that node `last` needs, and drops the others' weights.
Graph cut_after(const Graph& whole, std::size_t last, NamedTensors& tensors) {
  const std::vector<Graph::Node>& nodes = whole.nodes();
  if (std::all_of(nodes.begin(), nodes.begin() + static_cast<std::ptrdiff_t>(last) + 1,
                  [](const Graph::Node& node) { return node.spec.parameters.empty(); }))
    throw InputError(fmt::format(
        "no layer up to {} has weights, so the model gives no features there", nodes[last].name));
  std::vector<bool> is_needed(last + 1);
  is_needed[last] = true;
  for (std::size_t index = last; index > 0; --index) {
    for (const Graph::Value input : nodes[index].inputs)
      is_needed[input.node] = is_needed[input.node] || is_needed[index];
  }
  Graph graph(whole.name(), whole.inputs()[0], losses::mean_squared_error());
  std::vector<Graph::Value> places(last + 1);
  std::set<std::string> kept;
  for (std::size_t index = 1; index <= last; ++index) {
    if (!is_needed[index]) continue;
    std::vector<Graph::Value> inputs = nodes[index].inputs;
    for (Graph::Value& input : inputs) input = places[input.node];
    places[index] = graph.add(nodes[index].name, nodes[index].layer, inputs);
    kept.insert(nodes[index].name);
  }
  const auto is_kept = [&](const std::string& tensor) {
    for (std::size_t dot = 0; (dot = tensor.find('.', dot + 1)) != std::string::npos;) {
      if (kept.contains(tensor.substr(0, dot))) return true;
    }
    return false;
  };
  // A tied tensor is saved under the earlier layer's name, which may not be kept.
  for (const auto& [later, earlier] : whole.ties()) {
    if (is_kept(later) && tensors.contains(earlier)) tensors[later] = tensors.at(earlier);
  }
  std::erase_if(tensors, [&](const auto& entry) { return !is_kept(entry.first); });
  return graph;
}

int thread_count(int requested) {
  if (requested > 0) return requested;
  const int fair = fair_threads({given_cores()}, 0, core_quota());
  return std::max(static_cast<int>(environment_integer("OMP_NUM_THREADS").value_or(fair)), 1);
}

}  // namespace

Predictor::Predictor(SavedWeights saved, const PredictorOptions& options)
    : schema_(saved.schema.value()), threads_(thread_count(options.job.threads)) {
  const models::Definition definition = saved.definition();
  input_ = definition.input;
  Schema built_for = schema_;
  if (!options.last_layer) {
    saved.require_head(definition);
  } else if (saved.head_rows(definition) == 0 && !definition.regression && schema_.classes == 0 &&
             schema_.target_shape.empty()) {
    built_for.classes = 2;  // The head is cut off, so any size will do.
  }
  Graph graph = build_for(definition, built_for);
  if (options.last_layer)
    graph = cut_after(graph, find_node(graph, *options.last_layer), saved.file.tensors);

  DeviceChoice choice = open_device(options.job, options.gpu, {.threads = threads_});
  if (!choice.advice.empty()) log::warning(choice.advice);
  device_ = std::move(choice.device);
  model_.emplace(std::move(graph), *device_, ModelOptions{.bf16 = options.bf16});
  import_weights(*model_, std::move(saved.file), saved.path);
}

std::vector<float> Predictor::outputs(const readers::HeldArray& samples) {
  const DataOptions options{.input = input_, .known = schema_};
  const readers::HeldData held{{samples}};
  const readers::Request request{.options = options, .labels = false, .held = &held};
  const DatasetPointer data =
      read_each(read_together({}, request, {.threads = threads_}).train.value(), schema_);

  const std::scoped_lock lock(mutex_);
  const std::int64_t most = evaluation_batch(model_->graph());
  const std::int64_t width = element_count(schema_.sample);
  const std::int64_t output_width = element_count(output_shape());
  std::vector<float> batch;
  std::vector<float> all;
  all.reserve(data->size() * output_width);
  for (std::int64_t first = 0; first < data->size(); first += most) {
    const std::int64_t count = std::min(most, data->size() - first);
    // Each batch size has a plan of its own, so only powers of two are used.
    batch.resize(std::bit_ceil(static_cast<std::size_t>(count)) * width);
    in_threads(count, samples.file_ends.empty() ? 1 : threads_, [&](Range rows) {
      for (std::int64_t row = rows.begin; row < rows.end; ++row)
        data->read(first + row, std::span(batch).subspan(row * width, width));
    });
    const std::vector<float> outputs = model_->outputs(batch);
    all.insert(all.end(), outputs.begin(), outputs.begin() + count * output_width);
  }
  return all;
}

}  // namespace halay::python
