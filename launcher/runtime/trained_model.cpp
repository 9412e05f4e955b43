#include "launcher/runtime/trained_model.h"

#include <algorithm>
#include <cmath>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/weights_data.h"
#include "core/train/run_folder.h"
#include "halay/comm/agreement.h"
#include "halay/models/model_file.h"
#include "launcher/runtime/device_choice.h"
#include "launcher/runtime/job_options.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"
#include "models/augmentation_choice.h"
#include "models/hugging_face/definitions.h"
#include "models/hugging_face/folder.h"
#include "models/saved_definition.h"

namespace halay {
namespace {

/// These flags describe the data's file. The other flags for reading describe the model's inputs,
/// which its weights remember.
bool describes_the_file(const std::string& flag) {
  return flag == "label" || flag == "id" || flag == "crop-fraction" || flag == "no-header" ||
         flag == "encoding" || flag == "decimal-mark" || flag == "pixel-max";
}

/// A model of tokens takes these flags, whatever its weights remember.
bool describes_tokens(const std::string& flag) { return flag == "window" || flag == "tokenizer"; }

}  // namespace

std::vector<FlagGroup> trained_model_flags(const std::string& title, const std::vector<Flag>& own) {
  FlagGroup main{
      title,
      {text_flag("weights", "FILE",
                 "A safetensors file, or a run folder for its latest weights. Rank 0 reads it."),
       text_flag("model", "MODEL",
                 "A Hugging Face folder, in place of --weights. Or the model of weights that halay "
                 "did not write: " +
                     model_choices() + "."),
       flag_of("data")}};
  main.flags.insert(main.flags.end(), own.begin(), own.end());
  FlagGroup foreign{"For weights that halay did not write", {flag_of("set")}};
  FlagGroup reading = flag_group(kReadingGroup);
  for (Flag& flag : reading.flags) {
    if (flag.name == "prepare")
      flag.help = "auto, or none to take a table as it is. Default: none; mlp has no default.";
    const bool is_main = describes_the_file(flag.name) || describes_tokens(flag.name);
    (is_main ? main : foreign).flags.push_back(std::move(flag));
  }
  return {main, foreign, flag_group(kJobGroup)};
}

TrainedModel::TrainedModel(const std::shared_ptr<Session>& session, const Flags& flags)
    : flags_(flags), job_(session, job_options(flags)) {
  Communicator& world = job_.world();
  Path path;
  run_on_root(world, [&] { path = weights_path(); });
  saved_ = SavedWeights::open(path, world);
  run_together(world, [&] { choose_definition(); });
  require_same(world, "--model",
               definition_.name + definition_.fingerprint + definition_.changed_values);
}

Path TrainedModel::weights_path() const {
  if (const auto model = flags_.get<std::string>("model"); model && !flags_.has("weights")) {
    if (models::hugging_face::is_model_folder(*model)) return *model;
    find_model(*model);
    throw InputError("--weights is required, unless --model is a Hugging Face folder");
  }
  return flags_.required_text("weights");
}

void TrainedModel::choose_definition() {
  const std::optional<std::string> values = flags_.get<std::string>("set");
  definition_ =
      flags_.has("model") && flags_.has("weights")
          ? models::with_values(find_model(flags_.required_text("model")),
                                values.value_or(models::saved_values(saved_.file.metadata)))
          : saved_.definition(values);
  if (const auto path = flags_.get<std::string>("tokenizer"))
    definition_ = saved_.with_tokenizer(std::move(definition_), *path);
  if (!saved_.schema &&
      (definition_.vocabulary > 0 || models::hugging_face::is_pretrained(definition_))) {
    saved_.schema = models::hugging_face::usual_schema(definition_);
    saved_.has_usual_schema = true;
  }
  saved_.require_head(definition_);
}

DataSplits TrainedModel::open(bool needs_labels) {
  Communicator& world = job_.world();
  const std::int64_t outputs = saved_.outputs_for(definition_, world);
  DataOptions options;
  Path path;
  run_together(world, [&] {
    path = flags_.required_text("data");
    options = saved_.schema ? own_data_options() : foreign_data_options(outputs);
  });
  std::string training;
  run_on_root(world, [&] {
    if (saved_.schema && saved_.schema->format == 1)
      training = RunFolder::training_data_beside(saved_.path);
  });
  DataSplits data = open_for_weights(path, options, needs_labels, {&world, job_.threads()},
                                     broadcast_text(world, training));
  require_same(world, "the test data", data.test->fingerprint());
  if (!saved_.schema && !needs_labels) {
    // Neither the weights nor the data describe the targets, so the model alone does.
    if ((options.binary || options.regression) && outputs > 1) {
      data.schema.classes = 0;
      data.schema.target_shape = {outputs};
    }
    if (definition_.build_checked) {
      definition_.build_checked = [build = definition_.build](const Schema& schema) {
        return build(schema.sample, schema.outputs());
      };
    }
  }
  for (const std::string& line : data.schema.summary()) log::info(line);
  return data;
}

DataOptions TrainedModel::own_data_options() const {
  DataOptions options = data_options(definition_, flags_);
  Schema& schema = options.known.emplace(saved_.schema.value());
  flags_.read("label", schema.label);
  flags_.read("id", schema.id);
  flags_.read("crop-fraction", schema.pixels.crop_fraction);
  options.regression = schema.classes == 0;
  if (options.pixel_max > 0) {
    schema.pixels.white = options.pixel_max;
    schema.pixels.whole = options.pixel_max == 1;
    schema.pixels.deep_white = std::llround(std::clamp<double>(options.pixel_max, 1, UINT16_MAX));
  }
  const FlagGroup reading = flag_group(kReadingGroup);
  for (const Flag& flag : reading.flags) {
    if (flags_.has(flag.name) && !describes_the_file(flag.name) &&
        !(schema.tokens && describes_tokens(flag.name)))
      log::warning(
          fmt::format("--{} has no effect: the weights say how their data is read", flag.name));
  }
  if (!schema.tokens) return options;
  options.tokens = *schema.tokens;
  options.classes = schema.classes;
  if (flags_.has("window")) {
    schema.sample = {options.window};
  } else if (saved_.has_usual_schema) {
    options.known.reset();  // The data then decides the window.
  }
  return options;
}

DataOptions TrainedModel::foreign_data_options(std::int64_t outputs) const {
  DataOptions options = data_options(definition_, flags_);
  options.normalize =
      without_negations(flags_)
          .get<bool>("normalize")
          .value_or(models::AugmentationChoice::parse(definition_.recipe.augment).normalize);
  if (definition_.input == InputKind::kRows) {
    if (!flags_.has("prepare")) {
      reject_file(saved_.path,
                  "does not say how its inputs were scaled; give --prepare none, or --prepare "
                  "auto with the training data");
    }
    options.regression = options.regression || outputs == 1;
  }
  if (outputs > 0 && !options.regression && !options.binary) options.classes = outputs;
  return options;
}

Model& TrainedModel::load(const Schema& schema) {
  Communicator& world = job_.world();
  split_ = split_for(flags_, world);
  const ModelOptions options{.split = split_.get(),
                             .bf16 = flags_.get<std::string>("precision") == "bf16"};
  if (options.bf16) log_bfloat16(job_.device());
  return model_.emplace(saved_.load(definition_, schema, job_.device(), world, options));
}

void TrainedModel::close() {
  if (split_) split_->close();
  job_.close();
}

}  // namespace halay
