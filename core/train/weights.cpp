#include "core/train/weights.h"

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr const char* kModelKey = "halay.model";

}  // namespace

TensorFile export_weights(const Model& model) {
  TensorFile file{.tensors = model.state(),
                  .metadata = {{"format", "pt"},
                               {kModelKey, model.graph().name()},
                               {"halay.input", shape_text(model.graph().sample_shape())}}};
  refuse_to_save_non_finite(file.tensors);
  return file;
}

std::string model_name_in(const TensorFile& file) {
  const auto found = file.metadata.find(kModelKey);
  return found == file.metadata.end() ? "" : found->second;
}

void drop_optimizer_state(NamedTensors& tensors) {
  std::erase_if(tensors,
                [](const auto& entry) { return entry.first.starts_with(kOptimizerPrefix); });
}

void import_weights(Model& model, TensorFile file, const Path& path) {
  drop_optimizer_state(file.tensors);
  try {
    model.load_state(file.tensors);
  } catch (const InputError& error) {
    reject_file(path, error.what());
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
