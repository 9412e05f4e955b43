#include "launcher/python/trainer/weights.h"

#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "launcher/settings/model_choice.h"
#include "models/augmentation_choice.h"
#include "models/saved_definition.h"

namespace halay::python {
namespace {

Schema schema_of_foreign(const SavedWeights& saved, const models::Definition& model, Shape image) {
  if (model.input != InputKind::kImages) {
    reject_file(saved.path,
                fmt::format("does not say how its inputs were scaled, and {} is no image model",
                            model.name));
  }
  if (image.empty()) image = model.image;
  if (image.empty()) image = {model.image_size, model.image_size, 3};
  if (image.size() != 3)
    throw InputError("input_shape takes a height, a width and a count of channels");
  Schema schema{.sample = image, .normalization = model.normalization, .binary = model.binary};
  // Such weights were trained on the pixels that torchvision makes of a file.
  schema.pixels.crop_fraction = 1;
  if (schema.normalization.mean.empty() &&
      models::AugmentationChoice::parse(model.recipe.augment).normalize)
    schema.normalization = Normalization::imagenet(image[2]);
  const std::int64_t outputs = saved.head_rows(model);
  if (!model.regression && !model.binary) {
    schema.classes = outputs;
  } else if (outputs > 1) {
    schema.target_shape = {outputs};
  } else if (model.binary) {
    schema.classes = 2;
  }
  return schema;
}

}  // namespace

std::string pack_weights(const Path& path, const WeightOptions& options) {
  SavedWeights saved = SavedWeights::read(path);
  const bool is_described = saved.schema && !model_name_in(saved.file).empty();
  if (is_described && !(options.model.empty() && options.image.empty()))
    reject_file(saved.path, "describes its own model and inputs; drop model and input_shape");
  if (!is_described && options.model.empty())
    reject_file(saved.path, "does not say which model it is for; give model, such as 'resnet18'");
  const models::Definition model = is_described ? saved.definition() : find_model(options.model);
  if (model.reads_text()) {
    reject_file(saved.path,
                "is for a model of text, which takes no arrays; use `halay predict` or `halay "
                "generate`");
  }
  saved.rename_for(model);
  Schema schema = saved.schema ? *saved.schema : schema_of_foreign(saved, model, options.image);
  if (options.crop_fraction > 0) schema.pixels.crop_fraction = options.crop_fraction;
  Metadata& metadata = saved.file.metadata;
  metadata.merge(models::metadata_of(model));
  metadata[kModelKey] = model.name;
  metadata[kSchemaKey] = schema.to_json();
  return to_safetensors(saved.file);
}

SavedWeights unpack_weights(std::string bytes) {
  SavedWeights saved{.path = "the weights", .file = from_safetensors(std::move(bytes))};
  saved.schema = Schema::from_json(saved.file.note(kSchemaKey), saved.path);
  // A pretrained model may lack its head, so its layers cannot be checked by building it whole.
  saved.has_usual_schema = true;
  return saved;
}

}  // namespace halay::python
