#include "launcher/cli/run_settings.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/models/model_file.h"
#include "launcher/cli/model_flags.h"
#include "models/augmentation_choice.h"

namespace halay::cli {
namespace {

using nlohmann::json;
using std::int64_t;

// Not flags' names: --data and --model are paths, which may change while the content stays.
constexpr const char* kDataKey = "training-data";
constexpr const char* kModelKey = "model-file";

int64_t global_batch_of(const Flags& flags, const models::Recipe& recipe, int ranks) {
  if (flags.has("batch") && flags.has("global-batch")) {
    throw InputError("--batch and --global-batch both set the batch; give only one");
  }
  if (const auto total = flags.get<int64_t>("global-batch")) return *total;
  if (const auto each = flags.get<int64_t>("batch")) return *each * ranks;
  return recipe.batch * (recipe.batch_per_rank ? ranks : 1);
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

[[noreturn]] void refuse_change(const std::string& name, const FlagValue& given,
                                const FlagValue& saved) {
  const std::string change =
      given == FlagValue(true) || saved == FlagValue(std::string()) ||
              (name == "sync-every" && saved == FlagValue(int64_t{0}))
          ? fmt::format("--{} would change this run, which began without it", name)
          : fmt::format("--{0} {1} would change this run, which began with {0} {2}", name,
                        to_text(given), to_text(saved));
  throw InputError(change + "; drop the flag to resume, or choose another --out");
}

}  // namespace

RunSettings RunSettings::resolve(const Flags& flags, const models::Definition& model, int ranks) {
  const models::Recipe& recipe = model.recipe;
  const int64_t global_batch = global_batch_of(flags, recipe, ranks);
  const double scale = static_cast<double>(global_batch) / static_cast<double>(recipe.batch);
  const std::string optimizer = flags.get<std::string>("optimizer").value_or(recipe.optimizer);
  const std::string sync = flags.get<std::string>("sync").value_or("average");
  const DataOptions reading;
  check_sync_flags(flags, sync);
  RunSettings settings;
  settings.values_.values = {
      {"global-batch", global_batch},
      {"accumulate", int64_t{1}},
      {"seed", int64_t{0}},
      {"no-shuffle", false},
      {"no-dropout", false},
      {"augment", recipe.augment},
      {"no-augment", false},
      {"sync-batch-norm", false},
      {"label", reading.label},
      {"drop-columns", std::string()},
      {"window", reading.window},
      {"min-count", reading.min_count},
      {"classes", reading.classes},
      {"image-size", reading.image_size},
      {"optimizer", optimizer},
      {"lr", recipe.learning_rate * (recipe.scale_rate ? scale : 1)},
      {"momentum", optimizer == recipe.optimizer ? recipe.momentum : 0.0},
      {"weight-decay",
       recipe.weight_decay.value_or(optimizer == AdamW::kName ? AdamW().weight_decay : 0)},
      {"warmup-steps", recipe.warmup_steps},
      {"lr-schedule", recipe.schedule},
      {"clip-norm", recipe.clip_norm},
      {"set", std::string()},
      {"sync-every", int64_t{0}},
      {"sync", sync},
      {"sync-rate", sync == "elastic" ? 0.9 : 0.7},
      {"sync-momentum", SyncOptions().momentum},
      {kModelKey, model.fingerprint},
      {kDataKey, std::string()}};
  for (auto& [name, value] : settings.values_.values) {
    if (flags.has(name)) value = flags.values.at(name);
  }
  return settings;
}

RunSettings RunSettings::resume(const std::string& saved_json, const Flags& flags,
                                const models::Definition& model) {
  const json saved = parse_json(saved_json);
  if (!saved.is_object()) {
    throw InputError("--out holds a checkpoint that `halay train` did not write; use it as --init");
  }
  // A setting that is newer than the checkpoint keeps its default.
  RunSettings settings = resolve({}, model, 1);
  for (auto& entry : settings.values_.values) {
    const std::string& name = entry.first;
    FlagValue& value = entry.second;
    if (saved.contains(name)) std::visit([&](auto& held) { saved[name].get_to(held); }, value);
    if (!flags.has(name) || flags.values.at(name) == value) continue;
    // Like the rank count, accumulation changes only the rounding, unless there is batch norm.
    if (name != "accumulate") refuse_change(name, flags.values.at(name), value);
    settings.earlier_passes_ = std::exchange(value, flags.values.at(name));
  }
  if (settings.at<std::string>(kModelKey) != model.fingerprint) {
    throw InputError(
        "--model has other layers or another recipe than this run began with; choose another "
        "--out");
  }
  return settings;
}

models::Definition RunSettings::applied_to(const models::Definition& model) const {
  return models::with_values(model, at<std::string>("set"));
}

DataOptions RunSettings::reading(const models::Definition& model) const {
  DataOptions options = data_options(model, values_);
  options.normalize = augmentation().normalize;
  return options;
}

void RunSettings::require_same_passes() const {
  if (earlier_passes_)
    refuse_change("accumulate", values_.values.at("accumulate"), *earlier_passes_);
}

void RunSettings::bind_data(const std::string& fingerprint) {
  if (const auto& began_on = at<std::string>(kDataKey);
      !began_on.empty() && began_on != fingerprint) {
    throw InputError(fmt::format("--data holds {}, but this run began on {}; choose another --out",
                                 fingerprint, began_on));
  }
  values_.values[kDataKey] = fingerprint;
}

std::string RunSettings::to_json() const {
  json object;
  for (const auto& [name, value] : values_.values) {
    object[name] = std::visit([](const auto& held) { return json(held); }, value);
  }
  return object.dump();
}

std::string RunSettings::summary() const {
  std::string text = fmt::format("global batch {}, {} at rate {:g}", at<int64_t>("global-batch"),
                                 at<std::string>("optimizer"), at<double>("lr"));
  if (const int64_t period = at<int64_t>("sync-every"); period > 0)
    text += fmt::format(", {} exchange every {}", at<std::string>("sync"), counted(period, "step"));
  return text;
}

ModelOptions RunSettings::model_options() const {
  return {.seed = static_cast<std::uint64_t>(at<int64_t>("seed")),
          .dropout = !at<bool>("no-dropout"),
          .passes = at<int64_t>("accumulate"),
          .sync_batch_norm = at<bool>("sync-batch-norm")};
}

SamplerOptions RunSettings::sampler_options() const {
  return {.global_batch = at<int64_t>("global-batch"),
          .shuffle = !at<bool>("no-shuffle"),
          .seed = static_cast<std::uint64_t>(at<int64_t>("seed"))};
}

models::AugmentationChoice RunSettings::augmentation() const {
  try {
    return models::AugmentationChoice::parse(at<bool>("no-augment") ? "none"
                                                                    : at<std::string>("augment"));
  } catch (const InputError& error) {
    throw InputError(fmt::format("--augment {}", error.what()));
  }
}

Optimizer RunSettings::optimizer() const {
  const auto& name = at<std::string>("optimizer");
  const double rate = at<double>("lr");
  const double momentum = at<double>("momentum");
  const double decay = at<double>("weight-decay");
  if (name == Sgd::kName) return Sgd{.lr = rate, .momentum = momentum, .weight_decay = decay};
  if (name == RmsProp::kName) {
    return RmsProp{.lr = rate, .momentum = momentum, .weight_decay = decay};
  }
  if (momentum != 0) log::warning(fmt::format("--momentum has no effect on {}", name));
  if (name == Adam::kName) return Adam{.lr = rate, .weight_decay = decay};
  return AdamW{.lr = rate, .weight_decay = decay};
}

DistributedOptions RunSettings::distributed_options() const {
  SyncOptions sync{.every = at<int64_t>("sync-every"),
                   .rate = at<double>("sync-rate"),
                   .momentum = at<double>("sync-momentum")};
  if (at<std::string>("sync") == "momentum") sync.method = SyncOptions::Method::kMomentum;
  if (at<std::string>("sync") == "elastic") sync.method = SyncOptions::Method::kElastic;
  return {.clip_norm = at<double>("clip-norm"), .sync = sync};
}

RateSchedule RunSettings::schedule(int64_t total_steps) const {
  RateSchedule schedule{.peak = at<double>("lr"),
                        .warmup_steps = at<int64_t>("warmup-steps"),
                        .total_steps = total_steps};
  const auto& decay = at<std::string>("lr-schedule");
  if (decay == "step") schedule.decay = RateSchedule::Decay::kStep;
  if (decay == "cosine") schedule.decay = RateSchedule::Decay::kCosine;
  return schedule;
}

}  // namespace halay::cli
