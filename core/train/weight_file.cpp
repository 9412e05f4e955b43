#include "core/train/weight_file.h"

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/tensor_checks.h"
#include "core/base/text.h"
#include "core/train/scattered.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/optim/distributed_optimizer.h"

namespace halay {
namespace {

constexpr const char* kModelKey = "halay.model";

/// A first convolution for colour sees in a grey image what the sum of its three planes does.
void fold_colours(const Model& model, NamedTensors& tensors) {
  for (const Parameter& parameter : model.layout().parameters()) {
    const auto found = tensors.find(parameter.name);
    const Shape& grey = parameter.spec.shape;
    if (parameter.node != 1 || !parameter.spec.channels_last || grey[1] != 1 ||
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

TensorFile export_weights(const Model& model, const NamedTensors& scattered) {
  TensorFile file{.tensors = model.state(),
                  .metadata = {{"format", "pt"},
                               {kModelKey, model.graph().name()},
                               {"halay.input", shape_text(model.graph().sample_shape())}}};
  file.metadata.insert(model.metadata.begin(), model.metadata.end());
  refuse_to_save_non_finite(file.tensors);
  for (const Parameter& parameter : model.layout().parameters()) {
    if (!parameter.is_split()) continue;
    if (!scattered.contains(parameter.name))
      throw InputError("a split model's weights can only be saved by all ranks together");
    file.tensors[parameter.name] = scattered.at(parameter.name);
  }
  return file;
}

std::string model_name_in(const TensorFile& file) { return file.note(kModelKey); }

void drop_optimizer_state(NamedTensors& tensors) {
  std::erase_if(tensors,
                [](const auto& entry) { return entry.first.starts_with(kOptimizerPrefix); });
}

void import_weights(Model& model, TensorFile file, const Path& path) {
  drop_optimizer_state(file.tensors);
  fold_colours(model, file.tensors);
  try {
    model.load_state(std::move(file.tensors));
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

void import_weights(Model& model, TensorFile file, const Path& path, Communicator& group) {
  NamedTensors split;
  run_on_root(group, [&] {
    for (const Parameter& parameter : model.layout().parameters()) {
      if (parameter.is_split() && file.tensors.contains(parameter.name))
        split[parameter.name] = file.tensors[parameter.name];
    }
    import_weights(model, std::move(file), path);
  });
  ScatteredTensors scattered(model, group);
  scattered.add_split("", model.weights());
  scattered.scatter(split);
  broadcast_parameters(model, group);
}

void replace_misfit_head(const Model& model, TensorFile& file) {
  const Graph::Node& head = model.graph().nodes().back();
  const auto weight = file.tensors.find(head.name + ".weight");
  if (weight == file.tensors.end() || head.spec.parameters.empty()) return;
  const Shape& found = weight->second.shape;
  const Shape& needed = head.spec.parameters[0].shape;
  if (found.size() != 2 || needed.size() != 2 || found[1] != needed[1] || found[0] == needed[0])
    return;
  log::info(fmt::format(
      "the weights have {} outputs and the data needs {}: the head, {}, is replaced by a new one",
      found[0], needed[0], head.name));
  NamedTensors own = model.layout().initial_values(model.options().seed);
  for (const ParameterSpec& spec : head.spec.parameters) {
    const std::string name = head.name + '.' + spec.name;
    file.tensors[name] = std::move(own[name]);
  }
}

void refuse_to_save_non_finite(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) refuse_to_save_non_finite(name, tensor.values);
}

void refuse_to_save_non_finite(const std::string& name, std::span<const float> values) {
  if (is_finite(values)) return;
  throw Error(fmt::format(
      "training has diverged: tensor {} is not finite, so it is not saved; try a lower rate",
      name));
}

}  // namespace halay
