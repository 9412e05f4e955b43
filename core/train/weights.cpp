#include "core/train/weights.h"

#include "core/base/errors.h"
#include "core/base/log.h"
#include "core/base/text.h"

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
    for (std::size_t index = 0; index < 3 * sum.values.size(); ++index) {
      sum.values[index / (3 * taps) * taps + index % taps] += found->second.values[index];
    }
    found->second = std::move(sum);
  }
}

}  // namespace

TensorFile export_weights(const Model& model) {
  TensorFile file{.tensors = model.state(),
                  .metadata = {{"format", "pt"},
                               {kModelKey, model.graph().name()},
                               {"halay.input", shape_text(model.graph().sample_shape())}}};
  file.metadata.insert(model.metadata.begin(), model.metadata.end());
  refuse_to_save_non_finite(file.tensors);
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
  NamedTensors own = model.state();
  for (const ParameterSpec& spec : head.spec.parameters) {
    const std::string name = head.name + '.' + spec.name;
    file.tensors[name] = std::move(own[name]);
  }
}

void save_weights(const Path& path, const Model& model) {
  write_safetensors(path, export_weights(model));
}

void load_weights(const Path& path, Model& model) {
  import_weights(model, read_safetensors(path), path);
}

void refuse_to_save_non_finite(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (is_finite(tensor)) continue;
    throw Error(fmt::format(
        "training has diverged: tensor {} is not finite, so it is not saved; try a lower rate",
        name));
  }
}

}  // namespace halay
