#include "core/checkpoint/weight_file.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/tensor_checks.h"
#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "core/checkpoint/sharded_tensors.h"
#include "core/graph/model_impl.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/parallel/distributed_optimizer.h"

namespace halay {
namespace {

constexpr const char* kLayersKey = "halay.layers";

std::string checksum_of_layer_names(const Graph& graph) {
  Checksum checksum;
  for (const Graph::Node& node : graph.nodes())
    checksum.add(std::as_bytes(std::span(node.name.c_str(), node.name.size() + 1)));
  return checksum.text();
}

/// Adapts a first convolution for colour to grey images. The sum of its three planes gives the same
/// output on them.
void fold_colours(const Model& model, NamedTensors& tensors) {
  for (const Parameter& parameter : layout_of(model).parameters()) {
    const auto found = tensors.find(parameter.name);
    const Shape& grey = parameter.spec.shape;
    if (parameter.node != 1 || !parameter.spec.channels_last || grey.size() != 4 || grey[1] != 1 ||
        found == tensors.end() || found->second.shape != Shape{grey[0], 3, grey[2], grey[3]}) {
      continue;
    }
    log::info(fmt::format("the images are grey, so the colour planes of {} are added up",
                          parameter.name));
    const std::size_t taps = grey[2] * grey[3];
    Tensor sum{grey, std::vector<float>(element_count(grey))};
    const std::vector<float> planes = found->second.rows({0, grey[0]});
    for (std::size_t index = 0; index < planes.size(); ++index) {
      sum.values[index / (3 * taps) * taps + index % taps] += planes[index];
    }
    found->second = std::move(sum);
  }
}

}  // namespace

Metadata broadcast_metadata(Communicator& group, const Metadata& metadata) {
  std::ostringstream sent;
  for (const auto& [key, value] : metadata) sent << std::quoted(key) << std::quoted(value);
  std::istringstream text(broadcast_text(group, sent.str()));
  Metadata received;
  for (std::string key, value; text >> std::quoted(key) >> std::quoted(value);)
    received[key] = value;
  return received;
}

std::optional<Schema> schema_in(const Metadata& metadata, const Path& path) {
  const std::string text = entry_of(metadata, kSchemaKey);
  return text.empty() ? std::nullopt : std::optional(Schema::from_json(text, path));
}

TensorFile view_weights(const Model& model) {
  TensorFile file{.tensors = view_state(model),
                  .metadata = {{"format", "pt"},
                               {kModelKey, model.graph().name()},
                               {kLayersKey, checksum_of_layer_names(model.graph())},
                               {"halay.input", shape_text(model.graph().sample_shape())}}};
  file.metadata.insert(model.metadata.begin(), model.metadata.end());
  return file;
}

TensorFile export_weights(const Model& model, const NamedTensors& sharded) {
  TensorFile file = view_weights(model);
  refuse_to_save_non_finite(file.tensors);
  for (const Parameter& parameter : layout_of(model).parameters()) {
    if (file.tensors.contains(parameter.name)) continue;
    if (!sharded.contains(parameter.name))
      throw InputError(
          "a split or sharded model's weights can only be saved by all ranks together");
    file.tensors[parameter.name] = sharded.at(parameter.name);
  }
  return file;
}

std::string model_name_in(const TensorFile& file) { return file.note(kModelKey); }

void require_saved_layers(const Graph& graph, const TensorFile& file, const Path& path) {
  const std::string saved = file.note(kLayersKey);
  if (saved.empty() || saved == checksum_of_layer_names(graph)) return;
  reject_file(path, fmt::format("was saved for a graph named {0} that has other layers than {0}; "
                                "build that graph in C++, and call load_weights",
                                graph.name()));
}

void drop_optimizer_state(NamedTensors& tensors) {
  std::erase_if(tensors,
                [](const auto& entry) { return entry.first.starts_with(kOptimizerPrefix); });
}

NamedTensors import_weights(Model& model, TensorFile file, const Path& path) {
  drop_optimizer_state(file.tensors);
  strip_wrapper_prefix(file.tensors, layout_of(model).parameters()[0].name);
  fold_colours(model, file.tensors);
  try {
    return load_state(model, std::move(file.tensors));
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

void import_weights(Model& model, TensorFile file, const Path& path, Communicator& group) {
  NamedTensors weights;
  run_on_root(group, [&] { weights = import_weights(model, std::move(file), path); });
  ShardedTensors sharded(model);
  sharded.add_spread("", parameters_of(model).weights());
  sharded.scatter(group, weights);
  broadcast_parameters(model, group);
}

void strip_wrapper_prefix(NamedTensors& tensors, const std::string& name) {
  if (tensors.empty() || tensors.contains(name)) return;
  const std::string first = tensors.begin()->first;
  for (std::size_t dot = first.find('.'); dot != std::string::npos;
       dot = first.find('.', dot + 1)) {
    const std::string prefix = first.substr(0, dot + 1);
    // The names are sorted, so the last has a prefix of the first only if all do.
    if (!tensors.rbegin()->first.starts_with(prefix)) return;
    if (!tensors.contains(prefix + name)) continue;
    log::info(fmt::format("the weights' names all start with '{}', which is left off", prefix));
    NamedTensors stripped;
    for (auto& entry : tensors)
      stripped[entry.first.substr(prefix.size())] = std::move(entry.second);
    tensors = std::move(stripped);
    return;
  }
}

void inherit_metadata(Model& model, const TensorFile& file) {
  std::erase_if(model.metadata, [&](const auto& entry) {
    const auto loaded = model.impl().loaded_metadata.find(entry.first);
    return loaded != model.impl().loaded_metadata.end() && loaded->second == entry.second;
  });
  model.impl().loaded_metadata.clear();
  // Another model's file would describe other layers.
  const bool is_same_model = model_name_in(file) == model.graph().name();
  for (const auto& entry : file.metadata) {
    const std::string& key = entry.first;
    const bool describes_weights =
        (!key.starts_with("halay.") && file.note("halay.step").empty()) || key == kSchemaKey ||
        (is_same_model && key.starts_with("halay.model_"));
    if (describes_weights && key != "format" && model.metadata.insert(entry).second)
      model.impl().loaded_metadata.insert(entry);
  }
}

void adapt_head(const Model& model, TensorFile& file, const std::vector<std::int64_t>& matches) {
  const Graph::Node& head = model.graph().nodes().back();
  const std::int64_t outputs = model.graph().output_count();
  std::int64_t in_place = 0;
  for (std::int64_t row = 0; row < std::ssize(matches); ++row)
    in_place += matches[row] == row ? 1 : 0;
  const auto weight = file.tensors.find(head.name + ".weight");
  // These layers' tensors have a row for each output.
  const bool is_convolution = head.spec.kind == "convolution" || head.spec.kind == "conv-1d";
  if (weight == file.tensors.end() || weight->second.shape.size() < 2 ||
      (weight->second.shape.size() > 2 && !is_convolution) || head.spec.parameters.empty()) {
    if (in_place == std::ssize(matches)) return;
    throw InputError(
        fmt::format("--init was trained on other classes, which needs a dense layer or a "
                    "convolution at the end, not {}",
                    head.name));
  }
  const Shape found = weight->second.shape;
  const Shape& wanted = head.spec.parameters[0].shape;
  if (!std::equal(found.begin() + 1, found.end(), wanted.begin() + 1, wanted.end()) ||
      (found[0] == outputs && in_place == std::ssize(matches)))
    return;
  NamedTensors fresh = layout_of(model).initial_values(model.options().seed);
  for (const ParameterSpec& spec : head.spec.parameters) {
    const std::string name = head.name + '.' + spec.name;
    std::vector<float> values = fresh[name].rows({0, outputs});
    const std::int64_t width = element_count(spec.shape) / outputs;
    Tensor& old = file.tensors[name];
    for (std::int64_t row = 0; row < std::ssize(matches); ++row) {
      if (matches[row] < 0 || matches[row] >= found[0] ||
          element_count(old.shape) != found[0] * width)
        continue;
      const std::vector<float> kept = old.rows({matches[row], matches[row] + 1});
      std::copy(kept.begin(), kept.end(), values.begin() + row * width);
    }
    old = {spec.shape, std::move(values)};
  }
  const auto known =
      std::count_if(matches.begin(), matches.end(), [](std::int64_t row) { return row >= 0; });
  if (known > 0) {
    return log::info(
        fmt::format("the weights know {} of the {} classes, which keep their rows of {}", known,
                    matches.size(), head.name));
  }
  log::info(fmt::format(
      "the weights have {} and the data needs {}{}: the head, {}, is replaced by a new one",
      counted(found[0], "output"), outputs, found[0] == outputs ? " others" : "", head.name));
}

void refuse_to_save_non_finite(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    for (const Range rows : pieces_of(tensor.shape))
      refuse_to_save_non_finite(name, tensor.rows(rows));
  }
}

void refuse_to_save_non_finite(const std::string& name, std::span<const float> values) {
  if (is_finite(values)) return;
  throw Error(fmt::format(
      "training has diverged: tensor {} is not finite, so it is not saved; try a lower rate",
      name));
}

}  // namespace halay
