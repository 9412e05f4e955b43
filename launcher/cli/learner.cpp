#include "launcher/cli/learner.h"

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/train/weight_file.h"
#include "halay/comm/agreement.h"
#include "launcher/cli/job_flags.h"
#include "launcher/cli/model_flags.h"
#include "models/augmentation_choice.h"

namespace halay::cli {
namespace {

/// Past its limit, a control group would have the process killed without a word.
void require_memory(const ParameterLayout& layout, const Optimizer& optimizer,
                    bool takes_snapshots) {
  const std::int64_t saved = 1 + std::ssize(optimizer.state_names);
  const std::int64_t arenas = 1 + saved * (takes_snapshots ? 2 : 1);
  const std::int64_t needed = arenas * layout.elements() * bytes_per_element(DataType::kFloat32);
  if (const std::int64_t available = free_memory_bytes(); needed > available) {
    throw Error(fmt::format(
        "out of memory: to train and save this model takes {} MiB a rank, but {} MiB are free; "
        "split its dense layers over {}ranks with --model-parallel",
        needed >> 20, available >> 20, layout.parts() > 1 ? "more " : ""));
  }
}

}  // namespace

Metric metric_for(const Flags& flags, const models::Definition& model) {
  const std::optional<std::string> given = flags.get<std::string>("metric");
  if (given == "accuracy" && model.regression)
    throw InputError(
        fmt::format("--metric accuracy needs classes, but {} predicts a number", model.name));
  const bool by_loss =
      given ? given == "loss" : model.regression || model.input == InputKind::kWords;
  return by_loss ? Metric::kLoss : Metric::kAccuracy;
}

std::int64_t last_step_of(const Flags& flags, const models::Recipe& recipe,
                          std::int64_t steps_per_epoch) {
  const std::int64_t steps = flags.get<std::int64_t>("steps").value_or(INT64_MAX);
  if (flags.has("steps") && !flags.has("epochs")) return steps;
  return std::min(steps,
                  flags.get<std::int64_t>("epochs").value_or(recipe.epochs) * steps_per_epoch);
}

Learner::Learner(const Order& order, const Context& job, Communicator& group, const Split* split)
    : group_(group) {
  const RunSettings& settings = order.settings;
  const Optimizer local = settings.optimizer();
  run_together(group, [&] {
    const Schema& schema = order.data.schema;
    Graph graph = order.definition.build(schema.sample, schema.classes);
    const ParameterLayout layout(graph, split != nullptr ? split->parts() : 1);
    if (split != nullptr && layout.runs(true).empty()) {
      throw InputError(
          fmt::format("--model-parallel splits dense layers of {} weights or more, but {} has none",
                      ParameterLayout::kSplitElements, graph.name()));
    }
    if (job.device().memory() == Memory::kHost)
      require_memory(layout, local, group.rank() == 0 && split == nullptr);
    ModelOptions options = settings.model_options();
    options.split = split;
    model_.emplace(std::move(graph), job.device(), options);
    if (layout.trained_elements() < layout.elements()) settings.require_same_passes();
    model_->metadata = describe_weights(order.definition, schema);

    const models::AugmentationChoice augmentation = settings.augmentation();
    loader_.emplace(order.data.train, settings.sampler_options(), model_->replicas_in(group),
                    job.device(),
                    LoaderOptions{{augmentation.crop, augmentation.flip}, job.threads()});
    const Sampler& sampler = loader_->sampler();
    model_->prepare_training(sampler.share_size(1));
    model_->prepare_training(sampler.share_size(sampler.steps_per_epoch()));
    schedule_ = settings.schedule(
        last_step_of(order.flags, order.definition.recipe, sampler.steps_per_epoch()));
  });
  DistributedOptions options = settings.distributed_options();
  options.compression = compression_in(order.flags);
  optimizer_.emplace(local, *model_, group, options);
}

void Learner::start(TensorFile init, const std::optional<std::string>& path) {
  if (!path) return broadcast_parameters(*model_, group_);
  run_on_root(group_, [&] { replace_misfit_head(*model_, init); });
  import_weights(*model_, std::move(init), *path, group_);
}

}  // namespace halay::cli
