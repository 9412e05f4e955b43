#include "launcher/runtime/training_parts.h"

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/data/labels.h"
#include "core/graph/model_impl.h"
#include "halay/comm/agreement.h"
#include "launcher/runtime/fine_tuning.h"

namespace halay {
namespace {

/// Batch norm over one value outputs its shift whatever the input was, and so learns nothing.
/// Returns the error's message if a layer would get such a pass.
std::optional<std::string> find_lone_statistics(const Graph& graph, std::int64_t global_batch,
                                                const ModelOptions& options, int replicas) {
  const bool has_slices = options.slices > 0;
  const std::int64_t pass = global_batch / (has_slices ? options.slices : options.passes);
  for (const Graph::Node& node : graph.nodes()) {
    if (node.spec.kind != "batch-norm" || node.spec.parameters.back().frozen) continue;
    if (pass < 2) {
      return fmt::format(
          "batch norm, as in layer {}, cannot learn from a pass of one sample; raise "
          "--global-batch{}",
          node.name,
          has_slices           ? ", or lower --slices"
          : options.passes > 1 ? ", or lower --accumulate"
                               : "");
    }
    if (!options.sync_batch_norm && !has_slices && node.spec.output.size() == 1 &&
        pass / replicas < 2) {
      return fmt::format(
          "batch norm, as in layer {}, cannot learn from a pass of one sample on a rank; raise the "
          "batch, or do without --no-sync-batch-norm and --sync-every",
          node.name);
    }
  }
  return std::nullopt;
}

/// Returns, for each output of the last layer, the same output of the earlier weights, or -1.
std::vector<std::int64_t> match_outputs(const Schema& now, const Schema& earlier) {
  if (!now.binary && !earlier.binary && now.target_columns.empty())
    return match_classes(now, earlier);
  std::vector<std::int64_t> matches(now.outputs(), -1);
  if (now.binary != earlier.binary || (now.classes > 0) != (earlier.classes > 0)) return matches;
  std::map<std::string, std::int64_t> places;
  for (std::int64_t index = 0; index < earlier.outputs(); ++index)
    places.emplace(earlier.output_name(index), index);
  for (std::int64_t index = 0; index < now.outputs(); ++index) {
    if (const auto found = places.find(now.output_name(index)); found != places.end())
      matches[index] = found->second;
  }
  return matches;
}

/// Gives the weights of a model that was saved without a classifier a new one.
void add_new_head(const Model& model, NamedTensors& tensors) {
  const Graph::Node& head = model.graph().nodes().back();
  NamedTensors fresh = layout_of(model).initial_values(model.options().seed);
  for (const ParameterSpec& spec : head.spec.parameters)
    tensors.insert(fresh.extract(head.name + '.' + spec.name));
  log::info(fmt::format("the weights have no head, so {} is new", head.name));
}

}  // namespace

TrainingParts::TrainingParts(const Inputs& inputs, const Context& job, Communicator& group,
                             const Split* split)
    : group_(group),
      settings_(inputs.settings),
      schema_(inputs.data.schema),
      definition_(inputs.definition) {
  const Optimizer local = settings_.optimizer();
  const int parts = split != nullptr ? split->parts() : 1;
  // An asynchronous rank shares its batches with no other.
  const bool is_alone = settings_.distributed_options().sync.is_asynchronous();
  const int replicas = is_alone ? 1 : group.size() / parts;
  const std::int64_t samples = inputs.data.train->size();
  ModelOptions model_options = settings_.model_options(replicas);
  model_options.split = split;
  SamplerOptions sampling = settings_.sampler_options();
  sampling.computed_order = schema_.tokens.has_value() || schema_.computed_order;
  const std::int64_t batch = std::min(sampling.global_batch, samples);
  std::optional<Graph> graph;
  DatasetPointer train;
  bool has_statistics = false;
  run_together(group, [&] {
    settings_.require_slice_for_each(replicas);
    graph = build_for(inputs.definition, schema_);
    model_options.loss_unit = loss_unit_of(schema_, *graph);
    train = apply_fine_tuning(settings_, inputs.data, *graph);
    const ParameterLayout layout(*graph, parts);
    if (split != nullptr && layout.runs(true).empty()) {
      throw InputError(
          fmt::format("--model-parallel splits dense layers of {} weights or more, but {} has none "
                      "that is neither tied nor stored transposed, as GPT-2's are",
                      ParameterLayout::kSplitElements, graph->name()));
    }
    has_statistics = layout.has_statistics();
    if (has_statistics) settings_.require_same_passes();
    if (has_statistics && settings_.format() > 1) {
      if (const auto fault = find_lone_statistics(*graph, batch, model_options, replicas))
        throw InputError(*fault);
      sampling.no_lone_sample = true;
      if (settings_.get<bool>("sync-batch-norm")) sampling.passes = model_options.passes;
    }
  });
  const auto allows_passes = [&](const ModelOptions& other) {
    if (settings_.is_resumed() && (has_statistics || other.slices > 0)) return false;
    return !find_lone_statistics(*graph, batch, other, replicas);
  };
  sharding_ = choose_sharding({.graph = *graph,
                               .optimizer = local,
                               .model = model_options,
                               .distributed = settings_.distributed_options(),
                               .global_batch = batch,
                               .spare_copies = settings_.get<std::int64_t>("spare-copies"),
                               .evaluates = !settings_.get<bool>("no-eval"),
                               .allows_passes = allows_passes},
                              settings_.get<std::string>("shard"), group, job.device());
  DistributedOptions options = sharding_.distributed;
  run_together(group, [&] {
    model_.emplace(std::move(*graph), job.device(), sharding_.model);

    Sampler sampler(samples, sampling, is_alone ? 0 : model_->replicas_in(group).rank(), replicas);
    const std::int64_t last_step =
        settings_.last_step(inputs.definition.recipe, sampler.steps_per_epoch());
    settings_.complete(last_step, inputs.can_mirror);
    options_ = settings_.train_options(last_step);
    if (model_options.slices > 0) {
      model_->prepare_training(divide_up(batch, model_options.slices));
    } else {
      model_->prepare_training(sampler.share_size(1));
      model_->prepare_training(sampler.share_size(sampler.steps_per_epoch()));
    }
    options.sync.weight = static_cast<double>(sampler.share_size(1) * replicas) /
                          static_cast<double>(sampler.steps_per_epoch() == 1 ? samples : batch);
    const models::AugmentationChoice augmentation = settings_.augmentation();
    loader_.emplace(train, std::move(sampler), job.device(),
                    LoaderOptions{{augmentation.crop, augmentation.flip, augmentation.resized_crop},
                                  job.threads()});
  });

  optimizer_.emplace(local, *model_, group, options);
}

std::int64_t TrainingParts::spare_memory_bytes() const {
  return std::min(sharding_.spare_host_bytes, free_memory_bytes());
}

void TrainingParts::load_initial_weights(SavedWeights init) {
  if (init.path.empty()) return;
  run_on_root(group_, [&] {
    init.warn_of_other_config(definition_);
    init.rename_for(definition_);
    strip_wrapper_prefix(init.file.tensors, layout_of(*model_).parameters()[0].name);
    if (schema_.tokens) return;
    if (init.has_usual_schema && init.schema && init.schema->classes == 0)
      return add_new_head(*model_, init.file.tensors);
    adapt_head(*model_, init.file,
               init.schema ? match_outputs(schema_, *init.schema) : std::vector<std::int64_t>());
  });
  import_weights(*model_, std::move(init.file), init.path, group_);
}

std::int64_t cache_limit_bytes(const Flags& flags, const Schema& schema, std::int64_t free_bytes) {
  if (const auto mib = flags.get<std::int64_t>("cache-mib")) return *mib << 20;
  // A run on shards takes the same memory for any number of them.
  return schema.computed_order ? 0 : free_bytes / 2;
}

void read_as_for(const SavedWeights& init, std::int64_t outputs, DataOptions& options) {
  // A word's id means something only in the vocabulary that the weights were trained with.
  if (options.format > 1 || options.input == InputKind::kWords) options.initial = init.schema;
  if (!init.schema || init.schema->class_names.empty()) options.likely_classes = outputs;
  if (!init.schema) return;
  const Schema& schema = *init.schema;
  if (options.normalize && !options.normalization && !schema.normalization.mean.empty() &&
      schema.normalization != Normalization::imagenet(schema.sample.back()))
    options.normalization = schema.normalization;
  if (!schema.tokens || options.tokens.tokenizer.empty()) return;
  // --tokenizer replaces a folder's own, but not the one that a run has trained with.
  if (init.has_usual_schema) return options.initial.reset();
  const TokenFormat& own = *schema.tokens;
  if (own.characters.empty() &&
      (own.tokenizer.empty() || own.tokenizer == options.tokens.tokenizer))
    return;
  throw_on_every_rank(
      InputError("--init was trained with another tokenizer than that of --tokenizer or --model"));
}

}  // namespace halay
