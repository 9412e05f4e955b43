#include "launcher/settings/model_choice.h"

#include "core/base/text.h"
#include "halay/models/catalog.h"
#include "halay/models/model_file.h"

namespace halay {

std::string model_choices() {
  std::vector<std::string> names;
  for (const models::Definition& model : models::catalog()) names.push_back(model.name);
  names.emplace_back("a model file");
  return alternatives(names);
}

models::Definition find_model(const std::string& name) {
  if (const models::Definition* model = models::find(name)) return *model;
  if (std::error_code ignored; name.find_first_of("./") == std::string::npos &&
                               !std::filesystem::is_regular_file(name, ignored)) {
    throw InputError(fmt::format("--model takes {}, not '{}'", model_choices(), name));
  }
  return models::read_model_file(name);
}

DataOptions data_options(const models::Definition& model, const Flags& flags) {
  DataOptions options{
      .input = model.input, .regression = model.regression, .large_image_size = model.image_size};
  flags.read("label", options.label);
  flags.read("window", options.window);
  flags.read("min-count", options.min_count);
  flags.read("classes", options.classes);
  flags.read("image-size", options.image_size);
  options.drop_columns = split_list(flags.get<std::string>("drop-columns").value_or(""));
  flags.read("encoding", options.encoding);
  flags.read("pixel-max", options.pixel_max);
  options.no_header = flags.on("no-header");
  options.prepare = flags.get<std::string>("prepare") == "auto";
  if (const auto mark = flags.get<std::string>("decimal-mark"))
    options.decimal_mark = mark == "comma" ? ',' : '.';

  const std::string target = flags.get<std::string>("target").value_or("");
  if (model.input == InputKind::kRows) {
    options.regression = target == "number";
    if (target.empty()) options.quantities = DataOptions::Quantities::kRegress;
  } else if (!target.empty() && (target == "number") != model.regression) {
    throw InputError(fmt::format("--target {} does not fit {}, whose loss is {}", target,
                                 model.name, model.regression ? "mse" : "cross-entropy"));
  }
  if (target == "classes") options.quantities = DataOptions::Quantities::kClassify;
  return options;
}

models::AugmentationChoice augmentation_of(const std::string& list, bool is_off) {
  try {
    return models::AugmentationChoice::parse(is_off ? "none" : list);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--augment {}", error.what()));
  }
}

}  // namespace halay
