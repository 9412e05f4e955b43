#include "launcher/settings/default_settings.h"

#include <cmath>

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/optim/optimizers.h"
#include "halay/parallel/sync_options.h"
#include "models/augmentation_choice.h"

namespace halay {
namespace {

using std::int64_t;

int64_t global_batch_of(const Flags& flags, int64_t otherwise, int ranks) {
  if (flags.has("batch") && flags.has("global-batch")) {
    throw InputError("--batch and --global-batch both set the batch; give only one");
  }
  if (const auto each = flags.get<int64_t>("batch")) return *each * ranks;
  return flags.get<int64_t>("global-batch").value_or(otherwise);
}

void check_sync_flags(const Flags& flags, const std::string& method) {
  for (const std::string name : {"sync", "sync-rate", "sync-momentum"}) {
    if (flags.has(name) && !flags.has("sync-every"))
      throw InputError(fmt::format("--{} needs --sync-every", name));
  }
  if (flags.has("sync-momentum") && method != "momentum")
    throw InputError("--sync-momentum needs --sync momentum");
  if (flags.has("sync-rate") && method == "average")
    throw InputError("--sync-rate needs --sync momentum or elastic");
  if (flags.has("sync-every") && flags.on("sync-batch-norm"))
    throw InputError(
        "--sync-batch-norm exchanges in every step, which --sync-every avoids; drop one");
}

void add_optimizer(Flags& defaults, const Flags& flags, const models::Recipe& recipe,
                   int64_t global_batch, int64_t format) {
  constexpr double kAdaptiveRate = 1e-3;
  const std::string optimizer = flags.get<std::string>("optimizer").value_or(recipe.optimizer);
  const bool is_recipes = optimizer == recipe.optimizer;
  const double momentum = flags.get<double>("momentum").value_or(is_recipes ? recipe.momentum : 0);
  // Momentum multiplies SGD's steps by 1 / (1 - momentum).
  const double sgd_rate = std::max(std::round(1000 * (1 - momentum)), 10.0) / 10'000;
  double rate = optimizer == Sgd::kName && format > 1 ? sgd_rate : kAdaptiveRate;
  double decay = optimizer == AdamW::kName ? AdamW().weight_decay : 0;
  if (is_recipes || format == 1) {
    const double scale = static_cast<double>(global_batch) / static_cast<double>(recipe.batch);
    rate = recipe.learning_rate.value_or(rate) * (recipe.scale_rate ? scale : 1);
    decay = recipe.weight_decay.value_or(decay);
  }
  defaults.values.insert(
      {{"optimizer", optimizer}, {"lr", rate}, {"momentum", momentum}, {"weight-decay", decay}});
}

/// Starting weights must see their inputs as they did in their own training.
void add_reading(Flags& defaults, const models::Recipe& recipe,
                 const std::optional<Schema>& initial, int64_t format) {
  const DataOptions usual;
  const bool follows = initial && format > 1;
  const bool prepares = follows ? !initial->encodings.empty() : format > 1;
  const bool normalizes = follows ? !initial->normalization.mean.empty()
                                  : models::AugmentationChoice::parse(recipe.augment).normalize;
  const bool has_window = initial && initial->sample.size() == 1 && initial->columns.empty() &&
                          !initial->class_names.empty();
  defaults.values.insert({{"label", usual.label},
                          {"drop-columns", std::string()},
                          {"no-header", false},
                          {"prepare", std::string(prepares ? "auto" : "none")},
                          {"target", std::string()},
                          {"window", has_window ? initial->sample[0] : usual.window},
                          {"min-count", usual.min_count},
                          {"classes", usual.classes},
                          {"image-size", usual.image_size},
                          {"pixel-max", usual.pixel_max},
                          {"normalize", normalizes}});
}

}  // namespace

Flags default_settings(const Flags& flags, const models::Recipe& recipe, int ranks,
                       const std::optional<Schema>& initial, int64_t format) {
  const int64_t global_batch = global_batch_of(
      flags, recipe.batch * (format == 1 && recipe.batch_per_rank ? ranks : 1), ranks);
  const std::string sync = flags.get<std::string>("sync").value_or("average");
  check_sync_flags(flags, sync);
  Flags defaults{{{"format", format},
                  {"global-batch", global_batch},
                  {"batch", int64_t{0}},
                  {"accumulate", int64_t{1}},
                  {"seed", int64_t{0}},
                  {"no-shuffle", false},
                  {"no-dropout", false},
                  {"augment", recipe.augment},
                  {"no-augment", false},
                  {"sync-batch-norm", format > 1 && !flags.has("sync-every")},
                  {"warmup-steps", recipe.warmup_steps},
                  {"lr-schedule", recipe.schedule},
                  {"clip-norm", recipe.clip_norm},
                  {"set", std::string()},
                  {"sync-every", int64_t{0}},
                  {"sync", sync},
                  {"sync-rate", sync == "elastic" ? 0.9 : 0.7},
                  {"sync-momentum", SyncOptions().momentum}}};
  add_optimizer(defaults, flags, recipe, global_batch, format);
  add_reading(defaults, recipe, initial, format);
  return defaults;
}

}  // namespace halay
