#include "launcher/cli/trained_model.h"

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/weight_file.h"
#include "launcher/cli/job_flags.h"
#include "models/augmentation_choice.h"

namespace halay::cli {

std::vector<FlagGroup> trained_model_flags(const std::string& title, const std::vector<Flag>& own) {
  FlagGroup main{
      title,
      {text_flag("weights", "FILE", "A safetensors file, which rank 0 reads."), data_flag()}};
  main.flags.insert(main.flags.end(), own.begin(), own.end());
  FlagGroup foreign = reading_flags();
  foreign.title = "For weights that halay did not write";
  foreign.flags.insert(foreign.flags.begin(),
                       {model_flag("Their model"), set_flag(),
                        switch_flag("normalize", "Normalise images as ImageNet weights expect.")});
  return {main, foreign, job_flags()};
}

TrainedModel::TrainedModel(const std::shared_ptr<Session>& session, const Flags& flags)
    : flags_(flags), job_(session, job_options(flags)) {
  Communicator& world = job_.world();
  run_together(world, [&] { path_ = flags.required_text("weights"); });
  run_on_root(world, [&] { file_ = open_safetensors(path_); });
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

DataSplits TrainedModel::open(Opener opener) {
  Communicator& world = job_.world();
  DataOptions options = data_options(definition_, flags_);
  options.known = notes_.schema;
  options.normalize = flags_.on("normalize");
  if (const std::int64_t outputs = outputs_in(world, file_, definition_); outputs > 0)
    options.classes = outputs;
  if (options.known) {
    flags_.read("label", options.known->label);
    for (const std::string name :
         {"normalize", "drop-columns", "window", "min-count", "classes", "image-size"}) {
      if (flags_.has(name))
        log::warning(
            fmt::format("--{} has no effect: the weights say how their data is read", name));
    }
  } else if (!options.normalize &&
             models::AugmentationChoice::parse(definition_.recipe.augment).normalize) {
    log::info("pixels are taken as value / 255; weights trained on ImageNet also need --normalize");
  }
  DataSplits data;
  run_together(world, [&] { data = opener(flags_.required_text("data"), options); });
  require_same(world, "the test data", data.test->fingerprint());
  return data;
}

Model& TrainedModel::load(const Schema& schema) {
  Communicator& world = job_.world();
  split_ = split_for(flags_, world);
  run_together(world, [&] {
    model_.emplace(definition_.build(schema.sample, schema.classes), job_.device(),
                   ModelOptions{.split = split_.get()});
  });
  import_weights(*model_, std::move(file_), path_, world);
  return *model_;
}

void TrainedModel::close() {
  if (split_) split_->close();
  job_.close();
}

}  // namespace halay::cli
