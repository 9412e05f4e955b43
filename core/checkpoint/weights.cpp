#include "halay/checkpoint/weights.h"

#include "core/checkpoint/sharded_tensors.h"
#include "core/checkpoint/weight_file.h"
#include "core/graph/model_impl.h"

namespace halay {

void save_weights(const Path& path, const Model& model) {
  write_safetensors(path, export_weights(model));
}

void save_weights(const Path& path, const Model& model, Communicator& group) {
  ShardedTensors sharded(model);
  sharded.add_spread("", parameters_of(model).weights());
  sharded.gather(group, [&](const NamedTensors& split) {
    write_safetensors(path, export_weights(model, split));
  });
}

void load_weights(const Path& path, Model& model) {
  TensorFile file = open_safetensors(path);
  const TensorFile description{.metadata = file.metadata};
  import_weights(model, std::move(file), path);
  inherit_metadata(model, description);
}

}  // namespace halay
