#include "launcher/runtime/trained_model.h"

#include <algorithm>
#include <cmath>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/weights_data.h"
#include "core/train/run_folder.h"
#include "launcher/settings/job_flags.h"
#include "models/augmentation_choice.h"

namespace halay {
namespace {

/// The other flags for reading describe the model's inputs, which its weights remember.
bool describes_the_file(const std::string& flag) {
  return flag == "label" || flag == "no-header" || flag == "encoding" || flag == "decimal-mark" ||
         flag == "pixel-max";
}

}  // namespace

std::vector<FlagGroup> trained_model_flags(const std::string& title, const std::vector<Flag>& own) {
  FlagGroup main{
      title,
      {text_flag("weights", "FILE",
                 "A safetensors file, or a run folder for its latest weights. Rank 0 reads it."),
       data_flag()}};
  main.flags.insert(main.flags.end(), own.begin(), own.end());
  FlagGroup foreign{"For weights that halay did not write",
                    {model_flag("Their model"), set_flag()}};
  FlagGroup reading = reading_flags();
  for (Flag& flag : reading.flags) {
    if (flag.name == "prepare")
      flag.help = "auto, or none to take a table as it is. Default: none; mlp has no default.";
    (describes_the_file(flag.name) ? main : foreign).flags.push_back(std::move(flag));
  }
  return {main, foreign, job_flags()};
}

TrainedModel::TrainedModel(const std::shared_ptr<Session>& session, const Flags& flags)
    : flags_(flags), job_(session, job_options(flags)) {
  Communicator& world = job_.world();
  run_together(world, [&] { path_ = flags.required_text("weights"); });
  run_on_root(world, [&] {
    path_ = weights_file(path_);
    file_ = open_safetensors(path_);
  });
  notes_ = WeightsNotes::share(world, file_, path_);
  run_together(world, [&] {
    const std::string values = flags.get<std::string>("set").value_or(notes_.model_values);
    definition_ = models::with_values(choose_definition(), values);
  });
  require_same(world, "--model",
               definition_.name + definition_.fingerprint + definition_.changed_values);
}

models::Definition TrainedModel::choose_definition() const {
  if (const auto given = flags_.get<std::string>("model")) return find_model(*given);
  if (!notes_.model_source.empty()) return models::parse_model_file(notes_.model_source, path_);
  if (notes_.model_name.empty())
    reject_file(path_, "does not say which model it is for; add --model");
  if (const models::Definition* built_in = models::find(notes_.model_name)) return *built_in;
  reject_file(path_, fmt::format("is for model {}, which is not built in", notes_.model_name));
}

DataSplits TrainedModel::open(bool needs_labels) {
  Communicator& world = job_.world();
  const std::int64_t outputs = outputs_in(world, file_, definition_);
  DataOptions options;
  Path path;
  run_together(world, [&] {
    path = flags_.required_text("data");
    options = notes_.schema ? own_data_options() : foreign_data_options(outputs);
  });
  std::string training;
  run_on_root(world, [&] {
    if (notes_.schema && notes_.schema->format == 1)
      training = RunFolder::training_data_beside(path_);
  });
  DataSplits data = open_for_weights(path, options, needs_labels, {&world, job_.threads()},
                                     broadcast_text(world, training));
  require_same(world, "the test data", data.test->fingerprint());
  for (const std::string& line : data.schema.summary()) log::info(line);
  return data;
}

DataOptions TrainedModel::own_data_options() const {
  DataOptions options = data_options(definition_, flags_);
  Schema& schema = options.known.emplace(notes_.schema.value());
  flags_.read("label", schema.label);
  options.regression = schema.classes == 0;
  if (options.pixel_max > 0) {
    schema.pixels.white = options.pixel_max;
    schema.pixels.whole = options.pixel_max == 1;
    schema.pixels.deep_white = std::llround(std::clamp<double>(options.pixel_max, 1, UINT16_MAX));
  }
  const FlagGroup reading = reading_flags();
  for (const Flag& flag : reading.flags) {
    if (flags_.has(flag.name) && !describes_the_file(flag.name))
      log::warning(
          fmt::format("--{} has no effect: the weights say how their data is read", flag.name));
  }
  return options;
}

DataOptions TrainedModel::foreign_data_options(std::int64_t outputs) const {
  DataOptions options = data_options(definition_, flags_);
  options.normalize =
      switch_in(flags_, "normalize")
          .value_or(models::AugmentationChoice::parse(definition_.recipe.augment).normalize);
  if (definition_.input == InputKind::kRows) {
    if (!flags_.has("prepare")) {
      reject_file(path_,
                  "does not say how its inputs were scaled; give --prepare none, or --prepare "
                  "auto with the training data");
    }
    options.regression = outputs == 1;
  }
  if (outputs > 0 && !options.regression) options.classes = outputs;
  return options;
}

Model& TrainedModel::load(const Schema& schema) {
  Communicator& world = job_.world();
  split_ = split_for(flags_, world);
  run_together(world, [&] {
    model_.emplace(build_for(definition_, schema), job_.device(),
                   ModelOptions{.split = split_.get(), .loss_unit = loss_unit_of(schema)});
  });
  import_weights(*model_, std::move(file_), path_, world);
  return *model_;
}

void TrainedModel::close() {
  if (split_) split_->close();
  job_.close();
}

}  // namespace halay
