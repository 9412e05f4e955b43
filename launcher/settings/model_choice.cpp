#include "launcher/settings/model_choice.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/labels.h"
#include "halay/models/catalog.h"
#include "halay/models/model_file.h"
#include "models/hugging_face/folder.h"
#include "models/hugging_face/tokenizer_files.h"

namespace halay {
namespace {

/// Sets an option that the model fixes, unless a flag has asked for another value.
void fix(std::int64_t& option, std::int64_t value, std::string_view flag,
         const std::string& model) {
  if (option != 0 && option != value)
    throw InputError(
        fmt::format("--{} {} does not fit {}, which has {}", flag, option, model, value));
  option = value;
}

}  // namespace

std::string model_choices() {
  std::vector<std::string> names;
  for (const models::Definition& model : models::catalog()) names.push_back(model.name);
  names.insert(names.end(), {"a model file", "a Hugging Face folder"});
  return alternatives(names);
}

bool names_a_model(const std::string& name) {
  std::error_code ignored;
  return models::find(name) != nullptr || std::filesystem::exists(name, ignored);
}

models::Definition find_model(const std::string& name) {
  if (const models::Definition* model = models::find(name)) {
    if (models::hugging_face::is_model_folder(name)) {
      log::warning(fmt::format(
          "--model {0} is the built-in model, with new weights; for the folder, give ./{0}", name));
    }
    return *model;
  }
  if (std::error_code ignored; std::filesystem::is_directory(name, ignored))
    return models::hugging_face::read_folder(name);
  if (!names_a_model(name) && name.find_first_of("./") == std::string::npos)
    throw InputError(fmt::format("--model takes {}, not '{}'", model_choices(), name));
  if (!names_a_model(name) && !name.ends_with(".toml") && !name.starts_with('.') &&
      std::count(name.begin(), name.end(), '/') == 1 && !name.starts_with('/')) {
    throw InputError(fmt::format(
        "{0}: no such file or folder; for a model on the hub, first run: hf download {0} "
        "--local-dir DIR",
        name));
  }
  return models::read_model_file(name);
}

models::Definition with_given_tokenizer(const models::Definition& model, const Flags& flags) {
  const std::optional<std::string> path = flags.get<std::string>("tokenizer");
  return path ? models::hugging_face::with_tokenizer(model, *path) : model;
}

static std::vector<double> ignored_labels_in(const std::string& list) {
  std::vector<double> values;
  for (const std::string& item : split_list(list == "none" ? "" : list)) {
    const std::optional<double> value = number_in_name(item);
    if (!value)
      throw InputError(fmt::format("--ignore-labels takes numbers or none, not '{}'", item));
    values.push_back(*value);
  }
  return values;
}

DataOptions data_options(const models::Definition& model, const Flags& flags) {
  DataOptions options{
      .input = model.input, .regression = model.regression, .large_image_size = model.image_size};
  flags.read("label", options.label);
  flags.read("id", options.id);
  flags.read("crop-fraction", options.crop_fraction);
  options.binary = model.binary;
  // A model file names its loss, and a Hugging Face model's config does.
  options.may_be_binary = model.source.empty() && model.config.empty();
  options.tokens = model.tokens;
  if (model.input == InputKind::kTokens) options.window = model.recipe.window;
  flags.read("window", options.window);
  flags.read("min-count", options.min_count);
  flags.read("classes", options.classes);
  flags.read("image-size", options.image_size);
  if (model.vocabulary > 0) fix(options.classes, model.vocabulary, "classes", model.name);
  if (!model.image.empty()) fix(options.image_size, model.image[0], "image-size", model.name);
  options.drop_columns = split_list(flags.get<std::string>("drop-columns").value_or(""));
  if (const std::string list = flags.get<std::string>("ignore-labels").value_or(""); !list.empty())
    options.ignored_labels = ignored_labels_in(list);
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
                                 model.name, model.regression ? "mse or mae" : "cross-entropy"));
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
