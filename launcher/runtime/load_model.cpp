#include "halay/load_model.h"

#include "core/checkpoint/weight_file.h"
#include "halay/comm/agreement.h"
#include "launcher/runtime/saved_model.h"

namespace halay {

LoadedModel load_model(const Path& path, const Context& job) {
  SavedWeights saved = SavedWeights::open(path, job.world());
  models::Definition definition;
  run_together(job.world(), [&] {
    if (!saved.schema || model_name_in(saved.file).empty()) {
      reject_file(
          saved.path,
          "does not describe its model and its data; build the model, and call load_weights");
    }
    definition = saved.definition();
    saved.require_head(definition);
  });
  const Schema schema = saved.schema.value();
  return {saved.load(definition, schema, job.device(), job.world()),
          schema,
          {.input = definition.input,
           .regression = schema.classes == 0,
           .known = schema,
           .large_image_size = definition.image_size}};
}

}  // namespace halay
