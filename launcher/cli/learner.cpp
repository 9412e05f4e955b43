#include "launcher/cli/learner.h"

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/graph/plan.h"
#include "core/train/weight_file.h"
#include "halay/comm/agreement.h"
#include "launcher/cli/job_flags.h"
#include "launcher/cli/model_flags.h"
#include "models/augmentation_choice.h"

namespace halay::cli {
namespace {

/// What a rank needs to train on `rows` samples at a time, and to save.
struct MemoryNeed {
  std::int64_t state_bytes = 0;
  std::int64_t activation_bytes = 0;
};

MemoryNeed memory_need(const Graph& graph, const ParameterLayout& layout,
                       const Optimizer& optimizer, const ModelOptions& options, std::int64_t rows,
                       bool takes_snapshots) {
  const std::int64_t saved = 1 + std::ssize(optimizer.state_names);
  const std::int64_t arenas = 1 + saved * (takes_snapshots ? 2 : 1);
  const Plan plan = make_plan(graph, layout,
                              {.rows = divide_up(rows, options.passes),
                               .goal = PassSpec::Goal::kGradients,
                               .dropout = options.dropout,
                               .sync_batch_norm = options.sync_batch_norm});
  constexpr std::int64_t kFloatBytes = sizeof(float);
  // The loader fills one batch while the model reads another.
  return {arenas * layout.elements() * kFloatBytes,
          plan.activation_bytes + 2 * rows * element_count(graph.sample_shape()) * kFloatBytes};
}

/// Past its limit, a control group would have a rank killed without a word. Collective.
void require_memory(Communicator& group, MemoryNeed own, bool is_split) {
  const std::int64_t available = free_memory_bytes();
  const std::int64_t on_host = free_host_memory_bytes();
  const std::vector<std::int64_t> needs =
      group.gather_sizes({own.state_bytes, own.activation_bytes});
  MemoryNeed all;
  int ranks = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (group.host_of(rank) != group.host_of(group.rank())) continue;
    all.state_bytes += needs[std::size_t{2} * rank];
    all.activation_bytes += needs[std::size_t{2} * rank + 1];
    ++ranks;
  }
  const auto require = [&](MemoryNeed need, std::int64_t room, int sharers) {
    if (need.state_bytes + need.activation_bytes <= room) return;
    throw Error(fmt::format(
        "out of memory: to train and save this model takes {} MiB for {}, of which {} MiB are "
        "activations, but {} MiB are free; {}",
        (need.state_bytes + need.activation_bytes) >> 20, counted(sharers, "rank"),
        need.activation_bytes >> 20, room >> 20,
        need.state_bytes < room
            ? "lower the batch, or raise --accumulate"
            : fmt::format("split its dense layers over {}ranks with --model-parallel",
                          is_split ? "more " : "")));
  };
  run_together(group, [&] {
    require(all, on_host, ranks);
    require(own, available, 1);
  });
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
  const Schema& schema = order.data.schema;
  ModelOptions model_options = settings.model_options();
  model_options.split = split;
  std::optional<Graph> graph;
  MemoryNeed need;
  run_together(group, [&] {
    graph = order.definition.build(schema.sample, schema.classes);
    const int parts = split != nullptr ? split->parts() : 1;
    const ParameterLayout layout(*graph, parts);
    if (split != nullptr && layout.runs(true).empty()) {
      throw InputError(
          fmt::format("--model-parallel splits dense layers of {} weights or more, but {} has none",
                      ParameterLayout::kSplitElements, graph->name()));
    }
    if (layout.trained_elements() < layout.elements()) settings.require_same_passes();
    if (job.device().memory() == Memory::kDevice) return;
    const std::int64_t batch =
        std::min(settings.sampler_options().global_batch, order.data.train->size());
    need = memory_need(*graph, layout, local, model_options, divide_up(batch, group.size() / parts),
                       group.rank() == 0 && split == nullptr);
  });
  require_memory(group, need, split != nullptr);
  run_together(group, [&] {
    model_.emplace(std::move(*graph), job.device(), model_options);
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
