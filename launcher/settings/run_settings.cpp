#include "launcher/settings/run_settings.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/ranges.h>

#include <utility>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/json.h"
#include "halay/base/errors.h"
#include "halay/models/model_file.h"
#include "launcher/settings/default_settings.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/model_flags.h"
#include "launcher/settings/train_flags.h"
#include "models/augmentation_choice.h"

namespace halay {
namespace {

using nlohmann::json;
using std::int64_t;

// Not flags' names: --data and --model are paths, which may change while the content stays.
constexpr const char* kDataKey = "training-data";
constexpr const char* kModelKey = "model-file";
constexpr const char* kInitKey = "init-weights";
constexpr const char* kInitPathKey = "init-path";

constexpr std::array kAdjustable{
    "epochs",           "steps",     "early-stop",   "metric",      "keep",
    "checkpoint-every", "log-every", "sample-every", "compression", "validation",
    "validation-data",  "test-data", "encoding",     "decimal-mark"};

/// With each setting under one name.
Flags canonical(Flags flags) {
  for (const std::string name : {"sync-batch-norm", "normalize"}) {
    if (const std::optional<bool> on = switch_in(flags, name)) flags.values[name] = *on;
  }
  const std::vector<std::string> augment =
      split_list(flags.get<std::string>("augment").value_or(""));
  if (std::count(augment.begin(), augment.end(), "normalize") > 0)
    flags.values.emplace("normalize", true);
  return flags;
}

Flags adjustable_in(const Flags& flags) {
  if (flags.has("validation") && flags.has("validation-data"))
    throw InputError("--validation and --validation-data both choose the split; give only one");
  Flags adjustable;
  for (const char* name : kAdjustable) {
    if (flags.has(name)) adjustable.values[name] = flags.values.at(name);
  }
  // A resume may run in another working folder.
  for (const char* name : {"validation-data", "test-data"}) {
    if (flags.has(name))
      adjustable.values[name] = std::filesystem::absolute(flags.required_text(name)).string();
  }
  return adjustable;
}

[[noreturn]] void refuse_change(const std::string& name, const FlagValue& given,
                                const FlagValue& saved) {
  const std::string change =
      given == FlagValue(true) || saved == FlagValue(std::string()) ||
              (name == "sync-every" && saved == FlagValue(int64_t{0}))
          ? fmt::format("--{} would change this run, which began without it", name)
          : fmt::format("--{0} {1} would change this run, which began with {0} {2}", name,
                        to_text(given), to_text(saved));
  throw InputError((given == FlagValue(false)
                        ? fmt::format("this run began with --{}, which cannot be turned off", name)
                        : change) +
                   "; drop the flag to resume, or choose another --out");
}

}  // namespace

RunSettings RunSettings::resolve(const Flags& given, const models::Definition& model, int ranks,
                                 const std::optional<Schema>& initial, int64_t format) {
  const Flags flags = canonical(given);
  RunSettings settings;
  settings.adjustable_ = adjustable_in(flags);
  settings.values_ = default_settings(flags, model.recipe, ranks, initial, format);
  settings.values_.values.insert({{kModelKey, model.fingerprint},
                                  {kDataKey, std::string()},
                                  {kInitKey, std::string()},
                                  {kInitPathKey, std::string()}});
  for (auto& [name, value] : settings.values_.values) {
    if (flags.has(name)) value = flags.values.at(name);
  }
  if (format == 1 && !flags.has("normalize"))
    settings.values_.values["normalize"] = settings.augmentation().normalize;
  settings.has_recipes_warmup_ = format > 1 && !flags.has("warmup-steps");
  settings.has_recipes_flip_ =
      format > 1 && !flags.has("augment") && model.recipe.flips_known_data_only;
  return settings;
}

RunSettings RunSettings::resume(const std::string& saved_json, const Flags& given,
                                const models::Definition& model, int ranks) {
  const json saved = parse_json(saved_json);
  if (!saved.is_object()) {
    throw InputError("--out holds a checkpoint that `halay train` did not write; use it as --init");
  }
  // A setting that is newer than the checkpoint takes the default of the checkpoint's format.
  RunSettings settings = resolve({}, model, 1, {}, saved.value("format", 1));
  settings.has_recipes_warmup_ = settings.has_recipes_flip_ = false;
  for (auto& entry : settings.values_.values) {
    const std::string& name = entry.first;
    if (saved.contains(name))
      std::visit([&](auto& held) { saved[name].get_to(held); }, entry.second);
  }
  if (!saved.contains("normalize"))
    settings.values_.values["normalize"] = settings.augmentation().normalize;

  const Flags flags = canonical(given);
  for (auto& [name, value] : settings.values_.values) {
    if (!flags.has(name) || flags.values.at(name) == value || name == "batch") continue;
    // Like the rank count, accumulation changes only the rounding, unless there is batch norm.
    if (name != "accumulate") refuse_change(name, flags.values.at(name), value);
    settings.earlier_passes_ = std::exchange(value, flags.values.at(name));
  }
  if (const auto batch = flags.get<int64_t>("batch")) settings.require_same_batch(*batch, ranks);
  if (settings.at<std::string>(kModelKey) != model.fingerprint) {
    throw InputError(
        "--model has other layers or another recipe than this run began with; choose another "
        "--out");
  }
  settings.adjustable_ = adjustable_in(flags);
  for (const std::string name : {"validation-data", "test-data"}) {
    std::error_code ignored;
    if (flags.has(name) || !saved.contains(name) ||
        std::filesystem::exists(saved[name].get<std::string>(), ignored) ||
        (name == "validation-data" && flags.has("validation")))
      continue;
    throw InputError(fmt::format("this run's --{} was {}, which is gone; give its new place", name,
                                 saved[name].get<std::string>()));
  }
  settings.adjustable_.add_defaults(adjustable_in(flags_from_json(saved, train_flags())),
                                    rival_train_flags());
  return settings;
}

void RunSettings::require_same_batch(int64_t batch, int ranks) const {
  const int64_t global_batch = at<int64_t>("global-batch");
  // Format 1 has not saved the flag, so any that some rank count could have had will do.
  const bool is_as_it_began =
      format() == 1 ? global_batch % batch == 0 : batch == at<int64_t>("batch");
  if (is_as_it_began || batch * ranks == global_batch) return;
  throw InputError(
      fmt::format("--batch {} would change this run, which began with a global batch of {}; drop "
                  "the flag to resume, or choose another --out",
                  batch, global_batch));
}

void RunSettings::complete(int64_t total_steps, bool can_mirror) {
  if (has_recipes_warmup_ && at<int64_t>("warmup-steps") >= total_steps)
    values_.values["warmup-steps"] = total_steps / 2;
  if (has_recipes_flip_ && !can_mirror) {
    std::vector<std::string> names = split_list(at<std::string>("augment"));
    std::erase(names, "flip");
    values_.values["augment"] = fmt::to_string(fmt::join(names, ","));
  }
}

void RunSettings::bind_init(const Path& path, const std::string& checksum) {
  values_.values[kInitPathKey] = std::filesystem::absolute(path).string();
  values_.values[kInitKey] = checksum;
}

void RunSettings::require_same_init(const Path& path) const {
  // The same command must go on when its starting weights have been tidied away.
  if (std::error_code ignored; !std::filesystem::exists(path, ignored) &&
                               std::filesystem::absolute(path) == at<std::string>(kInitPathKey))
    return;
  const std::string checksum = checksum_of_file(weights_file(path));
  if (format() == 1)
    return log::warning(
        "--init is not read: this run resumes, and has not recorded what it began with");
  if (checksum == at<std::string>(kInitKey)) return;
  throw InputError(fmt::format(
      "--init {} would change this run, which began {}; drop the flag to resume, or choose another "
      "--out",
      path.string(), at<std::string>(kInitKey).empty() ? "without it" : "with other weights"));
}

models::Definition RunSettings::applied_to(const models::Definition& model) const {
  return models::with_values(model, at<std::string>("set"));
}

DataOptions RunSettings::reading(const models::Definition& model) const {
  Flags all = adjustable_;
  all.add_defaults(values_, {});
  DataOptions options = data_options(model, all);
  options.normalize = at<bool>("normalize");
  options.format = format();
  options.test_data = adjustable_.get<std::string>("test-data");
  options.validation_data = adjustable_.get<std::string>("validation-data");
  options.validation_share = adjustable_.get<double>("validation");
  options.needs_validation = adjustable_.get<int64_t>("early-stop") > 0;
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
  json object = json_of(values_);
  object.update(json_of(adjustable_));
  return object.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string RunSettings::summary() const {
  std::string text = fmt::format("global batch {}, {} at rate {:g}", at<int64_t>("global-batch"),
                                 at<std::string>("optimizer"), at<double>("lr"));
  if (const int64_t steps = at<int64_t>("warmup-steps"); steps > 1)
    text += fmt::format(" after a warm-up of {} steps", steps);
  if (const models::AugmentationChoice choice = augmentation(); choice.crop || choice.flip)
    text += choice.crop && choice.flip ? ", crops and flips" : choice.crop ? ", crops" : ", flips";
  if (const int64_t period = at<int64_t>("sync-every"); period > 0)
    text += fmt::format(", {} exchange every {}", at<std::string>("sync"), counted(period, "step"));
  return text;
}

ModelOptions RunSettings::model_options(int replicas) const {
  return {.seed = static_cast<std::uint64_t>(at<int64_t>("seed")),
          .dropout = !at<bool>("no-dropout"),
          .passes = at<int64_t>("accumulate"),
          .sync_batch_norm = at<bool>("sync-batch-norm") && replicas > 1};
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
                   .momentum = at<double>("sync-momentum"),
                   .scales_gradients = format() == 1};
  if (at<std::string>("sync") == "momentum") sync.method = SyncOptions::Method::kMomentum;
  if (at<std::string>("sync") == "elastic") sync.method = SyncOptions::Method::kElastic;
  return {.clip_norm = at<double>("clip-norm"), .sync = sync};
}

int64_t RunSettings::last_step(const models::Recipe& recipe, int64_t steps_per_epoch) const {
  const int64_t steps = adjustable_.get<int64_t>("steps").value_or(INT64_MAX);
  if (adjustable_.has("steps") && !adjustable_.has("epochs")) return steps;
  return std::min(steps,
                  adjustable_.get<int64_t>("epochs").value_or(recipe.epochs) * steps_per_epoch);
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

}  // namespace halay
