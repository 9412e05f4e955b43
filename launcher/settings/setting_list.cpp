#include "launcher/settings/setting_list.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/train/metrics.h"
#include "halay/comm/communicator.h"
#include "halay/optim/optimizers.h"
#include "halay/parallel/sync_options.h"
#include "halay/train/trainer.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/sync_choice.h"
#include "models/augmentation_choice.h"
#include "models/betas.h"

namespace halay {
namespace {

using models::Recipe;
using std::int64_t;
using enum InSearch;
using enum OnResume;

constexpr const char* kSameContent = "same content";

/// The help shows `value`, or `text` for a value that stands for something else.
Default constant(const FlagValue& value, const std::optional<std::string>& text = {}) {
  return {text.value_or(to_text(value)), [value](const DefaultContext& /*run*/) { return value; }};
}

Default off() { return constant(false, ""); }
Default no_text() { return constant("", ""); }

template <class T>
Default from_recipe(T Recipe::*field) {
  return {"the recipe's",
          [field](const DefaultContext& run) { return FlagValue(run.recipe.*field); }};
}

FlagValue default_global_batch(const DefaultContext& run) {
  if (const auto each = run.given.get<int64_t>("batch"))
    return *each * (is_asynchronous(run.given) ? 1 : run.ranks);
  return run.recipe.batch * (run.format == 1 && run.recipe.batch_per_rank ? run.ranks : 1);
}

bool has_recipes_optimizer(const DefaultContext& run) {
  return run.get<std::string>("optimizer") == run.recipe.optimizer;
}

FlagValue default_momentum(const DefaultContext& run) {
  return has_recipes_optimizer(run) ? run.recipe.momentum : 0;
}

double synchronous_rate(const DefaultContext& run) {
  constexpr double kAdaptiveRate = 1e-3;
  // Momentum multiplies SGD's steps by 1 / (1 - momentum).
  const double sgd_rate =
      std::max(std::round(1000 * (1 - run.get<double>("momentum"))), 10.0) / 10'000;
  const bool is_sgd = run.get<std::string>("optimizer") == Sgd::kName;
  const double usual = is_sgd && run.format > 1 ? sgd_rate : kAdaptiveRate;
  if (!has_recipes_optimizer(run) && run.format > 1) return usual;
  const double scale =
      static_cast<double>(run.get<int64_t>("global-batch")) / static_cast<double>(run.recipe.batch);
  return run.recipe.learning_rate.value_or(usual) * (run.recipe.scale_rate ? scale : 1);
}

FlagValue default_rate(const DefaultContext& run) {
  return synchronous_rate(run) * rate_factor(run.given, run.ranks);
}

FlagValue default_weight_decay(const DefaultContext& run) {
  const double usual = run.get<std::string>("optimizer") == AdamW::kName ? AdamW().weight_decay : 0;
  return has_recipes_optimizer(run) || run.format == 1 ? run.recipe.weight_decay.value_or(usual)
                                                       : usual;
}

FlagValue default_betas(const DefaultContext& run) {
  return models::Betas{run.recipe.beta1, run.recipe.beta2}.text();
}

FlagValue default_min_rate(const DefaultContext& run) {
  return run.recipe.min_rate_fraction * run.get<double>("lr");
}

// Starting weights must see their inputs as they did in their own training, so the next three
// defaults follow them.

FlagValue default_prepare(const DefaultContext& run) {
  const bool prepares =
      run.format > 1 && (run.initial == nullptr || !run.initial->encodings.empty());
  return prepares ? "auto" : "none";
}

FlagValue default_normalize(const DefaultContext& run) {
  // Format 1 counted normalisation as a part of the augmentation.
  if (run.format == 1)
    return augmentation_of(run.get<std::string>("augment"), run.get<bool>("no-augment")).normalize;
  if (run.initial != nullptr) return !run.initial->normalization.mean.empty();
  return models::AugmentationChoice::parse(run.recipe.augment).normalize;
}

FlagValue default_window(const DefaultContext& run) {
  if (run.input == InputKind::kTokens) return run.recipe.window;
  const Schema* initial = run.initial;
  const bool is_text = initial != nullptr && initial->sample.size() == 1 &&
                       initial->columns.empty() && !initial->class_names.empty();
  if (is_text) return initial->sample[0];
  return run.recipe.window > 0 ? run.recipe.window : DataOptions().window;
}

Flag in_seconds(Flag flag) {
  flag.placeholder = "SECONDS";
  return flag;
}

// clang-format off
SettingGroup run_group() {
  return {"Run", {
    {.flag = text_flag("model", "MODEL", "The model, whose recipe gives the defaults: " + model_choices() + "."),
     .on_resume = kThisLaunch, .resume_note = kSameContent, .in_search = kVaries,
     .may_differ_by_rank = true, .is_input_path = true},
    {.flag = list_flag("set", "Change a model file's values, as in width=256,depth=3."),
     .by_default = no_text(), .in_search = kInTrial},
    {.flag = text_flag("data", "PATH", "Images, .tar shards, arrays, HDF5, a CSV or Parquet table, a text, or tokens."),
     .on_resume = kThisLaunch, .resume_note = kSameContent, .in_search = kChoosesData, .is_input_path = true},
    {.flag = text_flag("out", "DIR", "The run folder. If it holds a checkpoint, the run resumes."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = text_flag("config", "FILE", "A TOML file with these flags' names as keys. Flags win over it."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true, .is_input_path = true},
    {.flag = text_flag("init", "FILE", "Start from these safetensors weights, or a folder's. Only rank 0 reads them."),
     .on_resume = kThisLaunch, .resume_note = kSameContent, .in_search = kChoosesData,
     .may_differ_by_rank = true, .is_input_path = true},
    {.flag = integer_flag("epochs", 1, "Stop after this epoch, counted from the run's start.", 1e6),
     .by_default = {"the recipe's"}, .on_resume = kKept, .in_search = kVaries, .in_recipe = true},
    {.flag = integer_flag("steps", 1, "Stop after this step, counted from the run's start."),
     .by_default = {"the recipe's, if it has any"}, .on_resume = kKept, .in_search = kVaries, .in_recipe = true,
     .alternative_to = "epochs"},
    {.flag = integer_flag("early-stop", 0, "Stop after N epochs without a better validation score, or with 0 never."),
     .by_default = constant(0), .on_resume = kKept},
    {.flag = choice_flag("metric", {kMetricNames.begin(), kMetricNames.end()}, "This decides which score is better."),
     .by_default = {"accuracy for a classifier, balanced-accuracy with --class-weights, and otherwise loss"}, .on_resume = kKept}}};
}

SettingGroup batch_group() {
  return {"Batch", {
    {.flag = integer_flag("batch", 1, "The samples of each rank in a step.", 1e9),
     .by_default = constant(0, ""), .if_absent = constant(0), .in_recipe = true, .alternative_to = "global-batch"},
    {.flag = integer_flag("global-batch", 1, "The samples of all ranks together. They need not divide evenly.", 1e9),
     .by_default = {"the recipe's", default_global_batch}, .in_recipe = true},
    {.flag = integer_flag("accumulate", 1, "Take a rank's batch in N passes, to save memory."),
     .by_default = constant(1), .resume_note = "kept, but fixed with batch norm or slices"},
    {.flag = integer_flag("slices", 1, "Cut each global batch into N slices, for the same bits on any rank and thread count.", 1 << 16),
     .by_default = constant(0, ""), .if_absent = constant(0)},
    {.flag = integer_flag("seed", 0, "The seed of the weights, the order, dropout and augmentation.", 1e19),
     .by_default = constant(0)},
    {.flag = switch_flag("no-shuffle", "Take samples in file order."), .by_default = off()},
    {.flag = switch_flag("no-dropout", "Turn dropout off."), .by_default = off()},
    {.flag = list_flag("augment", "Any of crop, resized-crop and flip, with commas between."),
     .by_default = from_recipe(&Recipe::augment), .in_recipe = true},
    {.flag = switch_flag("no-augment", "Turn the recipe's augmentation off."),
     .by_default = off(), .alternative_to = "augment"},
    {.flag = switch_flag("sync-batch-norm", "Take batch norm's statistics over all ranks."),
     .by_default = {"on, except with --sync-every or --slices", [](const DefaultContext& run) {
       return FlagValue(run.format > 1 && !run.given.has("sync-every") && !run.given.has("slices")); }}},
    {.flag = switch_flag("no-sync-batch-norm", "Let each rank take batch norm's statistics on its own."),
     .alternative_to = "sync-batch-norm", .negates = true},
    {.flag = integer_flag("cache-mib", 0, "Keep decoded images if they fit in this many MiB on each host."),
     .by_default = {"half of the free memory, or 0 for shards"}, .on_resume = kThisLaunch}}};
}

SettingGroup reading_group() {
  const DataOptions usual;
  return {kReadingGroup, {
    {.flag = text_flag("label", "COLUMN", "A table's target, or several with commas between."),
     .by_default = constant(usual.label), .in_search = kInTrial},
    {.flag = text_flag("id", "COLUMN", "A table's column that is no input, and that predict writes beside each row."),
     .by_default = no_text(), .if_absent = no_text(), .in_search = kChoosesData},
    {.flag = list_flag("ignore-labels", "The values that mark a mask's places without a label, or none."),
     .by_default = constant(std::string(), "255 or -100, if it stands apart from the classes"), .if_absent = no_text(), .in_search = kChoosesData},
    {.flag = list_flag("drop-columns", "Columns of a table that are no input, with commas between."),
     .by_default = no_text()},
    {.flag = switch_flag("no-header", "A table has no header. Its columns are named 0, 1, 2 and so on."),
     .by_default = off(), .if_absent = off(), .in_search = kChoosesData},
    {.flag = choice_flag("prepare", {"auto", "none"},
                         "auto standardises a table's numbers, encodes its words and fills its empty cells."),
     .by_default = {"auto, or as for the starting weights", default_prepare}, .if_absent = constant("none")},
    {.flag = choice_flag("target", {"classes", "number"}, "This says what a table's labels are."),
     .by_default = constant("", "the model's, or for mlp what they look like"), .if_absent = no_text(),
     .in_search = kInTrial},
    {.flag = choice_flag("decimal-mark", {"point", "comma"}, "The decimal mark of a table's numbers."),
     .by_default = {"what the table shows"}, .on_resume = kKept, .in_search = kChoosesData,
     .may_differ_by_rank = true},
    {.flag = text_flag("encoding", "NAME",
                       "The encoding of a table or a text that has no byte-order mark, such as windows-1252."),
     .by_default = constant(usual.encoding), .on_resume = kKept, .in_search = kChoosesData,
     .may_differ_by_rank = true},
    {.flag = integer_flag("window", 1, "The words or the tokens of a text that make one sample.", 1 << 20),
     .by_default = {fmt::format("the recipe's; or else {} words or those of the starting weights, and tokens by the data",
                                usual.window), default_window},
     .in_recipe = true},
    {.flag = text_flag("tokenizer", "PATH", "A tokenizer.json or its folder, for a model of tokens."),
     .by_default = {"that of the model's folder or the starting weights, or else characters"},
     .on_resume = kThisLaunch, .resume_note = kSameContent, .in_search = kChoosesData, .is_input_path = true},
    {.flag = integer_flag("min-count", 1, "Words that the training text uses less often are unknown."),
     .by_default = constant(usual.min_count)},
    {.flag = integer_flag("classes", 2, "The count of classes.", 1 << 20),
     .by_default = constant(0, "what the labels show"), .in_search = kInTrial},
    {.flag = integer_flag("image-size", 1, "Scale image files to N by N.", 8192),
     .by_default = constant(0, "their commonest size, or the model's if that is over 256")},
    {.flag = number_flag("crop-fraction", "Take only this central part of an image file's shorter side, but for resized-crop.", 0.1, 1),
     .by_default = constant(0.0, "as for the starting weights; or else 0.875 with resized-crop, and otherwise all"), .if_absent = constant(0.0)},
    {.flag = number_flag("pixel-max", "The value in an array, a table or a 16-bit file that becomes 1.", 1e-30),
     .by_default = constant(0.0, "by the training data"), .if_absent = constant(0.0)},
    {.flag = switch_flag("normalize", "Normalise images as ImageNet weights expect."),
     .by_default = {"as the starting weights or the recipe do", default_normalize},
     .if_absent = {.value = default_normalize}},
    {.flag = switch_flag("no-normalize", "Do not normalise images."),
     .alternative_to = "normalize", .negates = true}}};
}

SettingGroup optimizer_group() {
  return {"Optimizer", {
    {.flag = choice_flag("optimizer", {"sgd", "rmsprop", "adam", "adamw"}, "The formulas are those of PyTorch."),
     .by_default = from_recipe(&Recipe::optimizer), .in_recipe = true},
    {.flag = number_flag("lr", "The learning rate, which is used as given."),
     .by_default = {"the recipe's, or another optimizer's usual one", default_rate}, .in_recipe = true},
    {.flag = number_flag("momentum", "The momentum of sgd and rmsprop.", 0, 1),
     .by_default = {"the recipe's, or 0 for another optimizer", default_momentum}, .in_recipe = true},
    {.flag = list_flag("betas", "The two decays of adam and adamw, as in 0.9,0.95."),
     .by_default = {"the recipe's, or else 0.9,0.999", default_betas}, .if_absent = constant("0.9,0.999"),
     .in_recipe = true},
    {.flag = number_flag("weight-decay", "The weight decay, which spares a transformer's biases and norms."),
     .by_default = {"the recipe's, or else 0, but 0.01 for adamw", default_weight_decay}, .in_recipe = true},
    {.flag = integer_flag("warmup-steps", 0, "Raise the rate linearly over the first N steps."),
     .by_default = from_recipe(&Recipe::warmup_steps), .in_recipe = true},
    {.flag = choice_flag("lr-schedule", {"constant", "step", "cosine"},
                         "step divides the rate by 10 at half of the run, and again at three quarters."),
     .by_default = from_recipe(&Recipe::schedule), .in_recipe = true},
    {.flag = number_flag("min-lr", "The rate at which the cosine ends."),
     .by_default = {"the recipe's share of the rate, or else 0", default_min_rate}, .if_absent = constant(0.0),
     .in_recipe = true},
    {.flag = number_flag("clip-norm", "Scale the summed gradient down to this norm, or with 0 not at all."),
     .by_default = from_recipe(&Recipe::clip_norm), .in_recipe = true},
    {.flag = choice_flag("compression", {"none", "fp16", "bf16"}, "The format of gradients between hosts."),
     .by_default = constant("none"), .on_resume = kKept}}};
}

SettingGroup fine_tuning_group() {
  return {"Fine-tuning", {
    {.flag = list_flag("freeze", "Globs of the tensors that do not change, as in conv1.*,layer1.*. A leading ! takes some back."),
     .by_default = no_text(), .if_absent = no_text()},
    {.flag = list_flag("class-weights", "balanced, or each class's weight in the training loss, as in 1,5,20."),
     .by_default = no_text(), .if_absent = no_text()},
    {.flag = number_flag("label-smoothing", "Spread this part of each training label over all classes.", 0, 1),
     .by_default = constant(0.0), .if_absent = constant(0.0)}}};
}

SettingGroup strategy_group() {
  return {"Large models and slow links", {
    {.flag = choice_flag("shard", {"auto", "none", "optimizer", "parameters"},
                         "What each rank keeps only its share of. auto takes the least that fits in memory."),
     .by_default = constant("auto"), .on_resume = kKept},
    {.flag = integer_flag("spare-copies", 0, "Keep each rank's share on N other hosts too, so that a lost host costs no step.", 16),
     .by_default = constant(0), .on_resume = kKept, .in_search = kRefused},
    {.flag = switch_flag("recompute", "Compute most activations again in backward, to save memory."),
     .by_default = off(), .on_resume = kKept},
    {.flag = switch_flag("no-recompute", "Keep the activations."),
     .on_resume = kKept, .alternative_to = "recompute", .negates = true},
    {.flag = integer_flag("model-parallel", 1, "Split large dense layers over groups of N ranks.", 1e6),
     .by_default = constant(1), .on_resume = kThisLaunch, .in_search = kRefused},
    {.flag = integer_flag("sync-every", 1, "Let each rank take N steps on its own between exchanges."),
     .by_default = constant(0, ""), .in_search = kRefused},
    {.flag = choice_flag("sync", {SyncOptions::kMethodNames.begin(), SyncOptions::kMethodNames.end()}, "This says how the ranks then combine their weights."),
     .by_default = constant("average"), .in_search = kRefused},
    {.flag = number_flag("sync-rate", "The outer step's rate, or the elastic pull.", 0, 10),
     .by_default = {"0.7, or 0.9 for elastic", [](const DefaultContext& run) {
       return FlagValue(run.get<std::string>("sync") == "elastic" ? 0.9 : 0.7); }},
     .in_search = kRefused},
    {.flag = number_flag("sync-momentum", "The outer step's momentum.", 0, 1),
     .by_default = constant(SyncOptions().momentum), .in_search = kRefused},
    {.flag = integer_flag("max-staleness", 0, "The most commits of other asynchronous ranks between a rank's pull and its commit.", 1e9),
     .by_default = {fmt::format("{} for each rank", SyncOptions::kUsualStalenessPerRank)},
     .on_resume = kKept, .in_search = kRefused}}};
}

SettingGroup output_group() {
  return {"Evaluation and output", {
    {.flag = number_flag("validation", "Hold this share of the training data out, to choose the best weights by.", 0, 0.9),
     .by_default = {"the data's own split, or 0.1 if it has no test split either"},
     .on_resume = kKept, .resume_note = "fixed", .in_search = kChoosesData},
    {.flag = text_flag("validation-data", "PATH", "Choose the best weights by this data instead."),
     .on_resume = kKept, .in_search = kChoosesData, .is_input_path = true, .alternative_to = "validation"},
    {.flag = text_flag("test-data", "PATH", "Score this data instead of the data's own test split."),
     .on_resume = kKept, .in_search = kChoosesData, .is_input_path = true},
    {.flag = switch_flag("no-eval", "Do not evaluate after each epoch or at the end."),
     .by_default = off(), .on_resume = kThisLaunch},
    {.flag = integer_flag("eval-every", 0, "Also evaluate every N steps, or with 0 only after each epoch."),
     .by_default = constant(0), .on_resume = kKept},
    {.flag = integer_flag("log-every", 1, "Record and log every Nth step."),
     .by_default = constant(0, "metrics.jsonl gets every step, and the log a line every 10 s"),
     .on_resume = kKept, .may_differ_by_rank = true},
    {.flag = integer_flag("checkpoint-every", 1, "Save every N steps, and at each epoch's end."),
     .by_default = constant(0, "every 10 minutes"), .on_resume = kKept},
    {.flag = integer_flag("sample-every", 1, "Print a language model's text at three temperatures every N steps."),
     .by_default = constant(0, ""), .on_resume = kKept},
    {.flag = integer_flag("keep", 1, "Keep the newest N checkpoints."),
     .by_default = constant(TrainOptions().keep), .on_resume = kKept, .may_differ_by_rank = true},
    {.flag = text_flag("timeline", "FILE", "Write a trace of all ranks, for Perfetto."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = switch_flag("json", "Print the last evaluation as JSON."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true}}};
}

SettingGroup job_group() {
  return {kJobGroup, {
    {.flag = choice_flag("device", {"auto", "cpu", "cuda"}, "auto takes a GPU if there is one."),
     .by_default = {"auto"}, .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = choice_flag("precision", {"fp32", "tf32", "bf16"}, "Products round their factors to bfloat16 with bf16, and on a GPU to 10 bits with tf32."),
     .by_default = constant("fp32"), .on_resume = kKept, .resume_note = "bf16 is kept, and tf32 holds for this launch", .in_search = kInTrial, .may_differ_by_rank = true},
    {.flag = switch_flag("no-deterministic", "Allow cuDNN algorithms whose results vary between runs."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = switch_flag("no-cuda-graphs", "Launch a GPU's kernels one by one."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = switch_flag("no-fused-kernels", "Use only the plain GPU kernels, and not cuDNN's graphs or cuBLASLt's activations."),
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = integer_flag("threads", 1, "The CPU threads of each rank.", 4096),
     .by_default = {"OMP_NUM_THREADS, or the rank's share of the cores that it is bound to"},
     .on_resume = kThisLaunch, .may_differ_by_rank = true},
    {.flag = choice_flag("algorithm", {"auto", "ring", "hierarchy", "doubling"},
                         "This forces the algorithm for host memory, and ring holds even within a host."),
     .by_default = constant("auto"), .on_resume = kThisLaunch},
    {.flag = in_seconds(number_flag("timeout", "Fail if a peer is silent this long.", 1e-3)),
     .by_default = {fmt::format("{:g}", Communicator::kDefaultTimeout.count())},
     .on_resume = kThisLaunch, .may_differ_by_rank = true}}};
}
// clang-format on

}  // namespace

const std::vector<SettingGroup>& setting_groups() {
  static const std::vector<SettingGroup> groups{
      run_group(),         batch_group(),    reading_group(), optimizer_group(),
      fine_tuning_group(), strategy_group(), output_group(),  job_group()};
  return groups;
}

}  // namespace halay
