#include "launcher/settings/run_settings.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/ranges.h>

#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/json.h"
#include "core/train/metrics.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/models/model_file.h"
#include "launcher/settings/conflicts.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"
#include "launcher/settings/sync_choice.h"
#include "models/augmentation_choice.h"
#include "models/betas.h"

namespace halay {
namespace {

using nlohmann::json;
using std::int64_t;

// A run saves these facts beside its settings. --data, --model and --init are paths, which may
// change while the content stays.
constexpr const char* kFormatKey = "format";
constexpr const char* kDataKey = "training-data";
constexpr const char* kModelKey = "model-file";
constexpr const char* kInitKey = "init-weights";
constexpr const char* kInitPathKey = "init-path";
/// If the default rate depends on the rank count, this has the factor that is part of it.
constexpr const char* kRateFactorKey = "rate-factor";
/// The checksum of the starting weights begins with this if they came from --model.
constexpr std::string_view kFolderMark = "model ";

/// Whether a run always saves this setting's value.
bool is_always_saved(const Setting& setting) {
  return setting.on_resume == OnResume::kFixed && !setting.negates;
}

/// Returns the flags with each setting under one name.
Flags canonical(const Flags& given) {
  Flags flags = without_negations(given);
  const std::vector<std::string> augment =
      split_list(flags.get<std::string>("augment").value_or(""));
  if (std::count(augment.begin(), augment.end(), "normalize") > 0)
    flags.values.emplace("normalize", true);
  if (flags.has("validation") && flags.has("validation-data"))
    throw InputError("--validation and --validation-data both choose the split; give only one");
  try {
    if (const auto betas = flags.get<std::string>("betas"))
      flags.values["betas"] = models::Betas::parse(*betas).text();
  } catch (const InputError& error) {
    throw InputError(fmt::format("--betas {}", error.what()));
  }
  return flags;
}

/// Returns the always-saved settings of a stored run. One that is newer than the run takes its
/// `if_absent` value, and never today's default.
Flags fixed_settings_of(const Flags& stored, const models::Recipe& recipe, int64_t format) {
  Flags fixed;
  for (const Setting& setting : all_settings()) {
    const std::string& name = setting.flag.name;
    if (!is_always_saved(setting)) continue;
    if (!stored.has(name) && !setting.if_absent.value)
      throw InputError(
          fmt::format("--out holds a checkpoint without the setting {}; use it as --init", name));
    fixed.values[name] =
        stored.has(name)
            ? stored.values.at(name)
            : setting.if_absent.value({.given = stored, .recipe = recipe, .format = format});
  }
  return fixed;
}

[[noreturn]] void refuse_change(const std::string& name, const FlagValue& given,
                                const FlagValue& saved) {
  const std::string change =
      given == FlagValue(true) || saved == FlagValue(std::string()) ||
              ((name == "sync-every" || name == "slices") && saved == FlagValue(int64_t{0}))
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
  check_new_run(flags);
  RunSettings settings;
  settings.values_ = {{{kFormatKey, format},
                       {kModelKey, model.fingerprint},
                       {kDataKey, ""},
                       {kInitKey, ""},
                       {kInitPathKey, ""}}};
  settings.keep_given(flags);
  settings.add_defaults(
      {flags, model.recipe, ranks, initial ? &*initial : nullptr, format, model.input});
  if (!flags.has("lr") && sync_choice(flags).method == SyncOptions::Method::kDownpour)
    settings.values_.values[kRateFactorKey] = rate_factor(flags, ranks);
  if (settings.get<double>("min-lr") > settings.get<double>("lr")) {
    throw InputError(fmt::format("--min-lr {:g} is above the rate, {:g}",
                                 settings.get<double>("min-lr"), settings.get<double>("lr")));
  }
  if (flags.get<double>("min-lr") > 0.0 && settings.get<std::string>("lr-schedule") != "cosine")
    log::warning("--min-lr has no effect without --lr-schedule cosine");
  if (flags.has("betas") && !settings.get<std::string>("optimizer").starts_with(Adam::kName))
    log::warning(
        fmt::format("--betas has no effect on {}", settings.get<std::string>("optimizer")));
  refuse_impossible_pairs(settings.values_);
  settings.has_recipes_warmup_ = format > 1 && !flags.has("warmup-steps");
  settings.has_recipes_flip_ =
      format > 1 && !flags.has("augment") && model.recipe.flips_known_data_only;
  return settings;
}

RunSettings RunSettings::resume(const std::string& saved_json, const Flags& given,
                                const models::Definition& model, int ranks) {
  const json saved = parse_json(saved_json);
  if (!saved.is_object() || !saved.contains(kDataKey))
    throw InputError("--out holds a checkpoint that `halay train` did not write; use it as --init");
  const Flags stored = flags_from_json(saved, train_flags());
  const int64_t format = saved.value(kFormatKey, 1);
  RunSettings settings;
  settings.is_resumed_ = true;
  settings.values_ = fixed_settings_of(stored, model.recipe, format);

  Flags flags = canonical(given);
  for (auto& [name, value] : settings.values_.values) {
    if (!flags.has(name) || flags.values.at(name) == value || name == "batch") continue;
    // Like the rank count, accumulation changes only the rounding, unless there is batch norm.
    if (name != "accumulate" || stored.get<int64_t>("slices") > 0)
      refuse_change(name, flags.values.at(name), value);
    settings.earlier_passes_ = std::exchange(value, flags.values.at(name));
  }
  settings.values_.values[kFormatKey] = format;
  for (const char* key : {kDataKey, kModelKey, kInitKey, kInitPathKey})
    settings.values_.values[key] = saved.value(key, "");
  if (!flags.has("lr") && saved.contains(kRateFactorKey) && saved[kRateFactorKey].is_number())
    settings.adapt_rate(saved[kRateFactorKey], ranks, model.recipe);
  if (const auto batch = flags.get<int64_t>("batch")) settings.require_same_batch(*batch, ranks);
  if (settings.get<std::string>(kModelKey) != model.fingerprint) {
    throw InputError(
        "--model has other layers or another recipe than this run began with; choose another "
        "--out");
  }

  flags.add_defaults(stored, alternative_settings());
  settings.keep_given(flags);
  for (const auto& [name, value] : settings.kept_.values) {
    std::error_code ignored;
    if (!find_setting(name)->is_input_path || given.has(name) ||
        std::filesystem::exists(to_text(value), ignored))
      continue;
    throw InputError(fmt::format("this run's --{} was {}, which is gone; give its new place", name,
                                 to_text(value)));
  }
  settings.add_defaults({.given = flags, .recipe = model.recipe, .ranks = ranks, .format = format});
  refuse_impossible_pairs(settings.values_);
  return settings;
}

void RunSettings::adapt_rate(double saved_factor, int ranks, const models::Recipe& recipe) {
  const double factor = rate_factor(values_, ranks);
  const double rate = get<double>("lr") * (factor / saved_factor);
  // A --min-lr that was given stays, so that the same command resumes again.
  if (get<double>("min-lr") == recipe.min_rate_fraction * get<double>("lr"))
    values_.values["min-lr"] = recipe.min_rate_fraction * rate;
  values_.values["lr"] = rate;
  values_.values[kRateFactorKey] = factor;
}

void RunSettings::require_slice_for_each(int ranks) const {
  if (const int64_t count = get<int64_t>("slices"); count > 0 && ranks > count) {
    throw InputError(fmt::format("--slices {0} gives work to at most {1}, but the job has {2}",
                                 count, counted(count, "rank"), ranks));
  }
}

int64_t RunSettings::slices() const {
  // Each of a slice's passes is summed like a slice of its own.
  const int64_t batch = get<int64_t>("global-batch");
  return std::min(get<int64_t>("slices") * std::min(get<int64_t>("accumulate"), batch), batch);
}

void RunSettings::keep_given(const Flags& flags) {
  for (const Setting& setting : all_settings()) {
    const std::string& name = setting.flag.name;
    if (!flags.has(name)) continue;
    FlagValue value = flags.values.at(name);
    if (setting.on_resume == OnResume::kKept) {
      // A resume may run in another working folder.
      if (setting.is_input_path) value = std::filesystem::absolute(to_text(value)).string();
      kept_.values[name] = value;
    }
    values_.values.emplace(name, std::move(value));
  }
}

void RunSettings::add_defaults(const DefaultContext& context) {
  for (const Setting& setting : all_settings()) {
    if (!values_.has(setting.flag.name) && setting.by_default.value)
      values_.values[setting.flag.name] = setting.by_default.value(context);
  }
}

int64_t RunSettings::format() const { return get<int64_t>(kFormatKey); }

void RunSettings::require_same_on_all_ranks(Communicator& world) const {
  for (const Setting& setting : all_settings()) {
    const std::string& name = setting.flag.name;
    if (setting.may_differ_by_rank || setting.negates) continue;
    std::string value = "no such flag";
    if (values_.has(name)) value = setting.is_input_path ? "it" : to_text(value_of(name));
    require_same(world, "--" + name, value);
  }
  // A GPU's tf32 may stand beside a CPU's fp32.
  require_same(world, "--precision", get<std::string>("precision") == "bf16" ? "bf16" : "no bf16");
}

void RunSettings::require_same_batch(int64_t batch, int ranks) const {
  const int64_t global_batch = get<int64_t>("global-batch");
  // Format 1 has not saved the flag, so any that some rank count could have had will do.
  const bool is_as_it_began =
      format() == 1 ? global_batch % batch == 0 : batch == get<int64_t>("batch");
  if (is_as_it_began || batch * (is_asynchronous(values_) ? 1 : ranks) == global_batch) return;
  throw InputError(
      fmt::format("--batch {} would change this run, which began with a global batch of {}; drop "
                  "the flag to resume, or choose another --out",
                  batch, global_batch));
}

void RunSettings::complete(int64_t total_steps, bool can_mirror) {
  if (has_recipes_warmup_ && get<int64_t>("warmup-steps") >= total_steps)
    values_.values["warmup-steps"] = total_steps / 2;
  if (has_recipes_flip_ && !can_mirror) {
    std::vector<std::string> names = split_list(get<std::string>("augment"));
    std::erase(names, "flip");
    values_.values["augment"] = fmt::to_string(fmt::join(names, ","));
  }
}

void RunSettings::bind_init(const std::string& flag, const Path& path,
                            const std::string& checksum) {
  values_.values[kInitPathKey] = std::filesystem::absolute(path).string();
  values_.values[kInitKey] = std::string(flag == "model" ? kFolderMark : "") + checksum;
}

void RunSettings::require_same_init(const std::string& flag, const Path& path,
                                    const std::function<std::string()>& checksum_of_path) const {
  if (const auto began_with = get<std::string>(kInitKey); flag == "model") {
    if (!began_with.starts_with(kFolderMark) ||
        began_with.substr(kFolderMark.size()) == checksum_of_path())
      return;
    throw InputError(
        "--model has other weights or another tokenizer than this run began with; choose another "
        "--out");
  }
  // The same command must still resume after its starting weights have been deleted.
  if (std::error_code ignored; !std::filesystem::exists(path, ignored) &&
                               std::filesystem::absolute(path) == get<std::string>(kInitPathKey))
    return;
  const std::string checksum = checksum_of_path();
  if (format() == 1)
    return log::warning(
        "--init is not read: this run resumes, and has not recorded what it began with");
  if (checksum == get<std::string>(kInitKey)) return;
  throw InputError(fmt::format(
      "--init {} would change this run, which began {}; drop the flag to resume, or choose another "
      "--out",
      path.string(), get<std::string>(kInitKey).empty() ? "without it" : "with other weights"));
}

models::Definition RunSettings::applied_to(const models::Definition& model) const {
  return with_given_tokenizer(models::with_values(model, get<std::string>("set")), values_);
}

DataOptions RunSettings::reading(const models::Definition& model) const {
  DataOptions options = data_options(model, values_);
  options.normalize = get<bool>("normalize");
  if (options.normalize && !model.normalization.mean.empty()) {
    options.normalization = model.normalization;
  } else if (!model.image.empty()) {
    // The count of values tells the reader how many channels the model takes.
    const std::int64_t channels = model.image[2];
    options.normalization =
        options.normalize ? Normalization::imagenet(channels)
                          : Normalization{std::vector(channels, 0.0F), std::vector(channels, 1.0F)};
  }
  options.format = format();
  // This is the usual evaluation crop of 224 pixels out of 256.
  if (augmentation().resized_crop) options.usual_crop_fraction = 0.875;
  options.test_data = values_.get<std::string>("test-data");
  options.validation_data = values_.get<std::string>("validation-data");
  options.validation_share = values_.get<double>("validation");
  options.needs_validation = get<int64_t>("early-stop") > 0;
  return options;
}

std::string RunSettings::reading_key(const models::Definition& model) const {
  std::string key =
      fmt::format("{} {} {}", static_cast<int>(model.input), model.regression, model.image_size);
  key += fmt::format(" {} {} {}", model.binary, model.source.empty(), augmentation().resized_crop);
  key += fmt::format(" {} {} {}", model.vocabulary, model.tokens.context, model.folder.string());
  for (const Flag& flag : flag_group(kReadingGroup).flags) {
    if (values_.has(flag.name))
      key += fmt::format("\n{} {}", flag.name, to_text(value_of(flag.name)));
  }
  return key;
}

void RunSettings::require_same_passes() const {
  if (earlier_passes_)
    refuse_change("accumulate", values_.values.at("accumulate"), *earlier_passes_);
}

void RunSettings::bind_data(const std::string& fingerprint) {
  if (const auto began_on = get<std::string>(kDataKey);
      !began_on.empty() && began_on != fingerprint) {
    throw InputError(fmt::format("--data holds {}, but this run began on {}; choose another --out",
                                 fingerprint, began_on));
  }
  values_.values[kDataKey] = fingerprint;
}

std::string RunSettings::to_json() const {
  Flags saved = values_;
  std::erase_if(saved.values, [&](const auto& entry) {
    const Setting* setting = find_setting(entry.first);
    return setting != nullptr && !is_always_saved(*setting) && !kept_.has(entry.first);
  });
  const json object = json_of(saved);
  return json_text(object);
}

std::string RunSettings::summary() const {
  std::string text = fmt::format("global batch {}, {} at rate {:g}", get<int64_t>("global-batch"),
                                 get<std::string>("optimizer"), get<double>("lr"));
  if (const int64_t steps = get<int64_t>("warmup-steps"); steps > 1)
    text += fmt::format(" after a warm-up of {} steps", steps);
  const models::AugmentationChoice choice = augmentation();
  if (choice.resized_crop) text += ", resized crops";
  if (choice.crop || choice.flip)
    text += choice.crop && choice.flip ? ", crops and flips" : choice.crop ? ", crops" : ", flips";
  if (const double amount = get<double>("label-smoothing"); amount > 0)
    text += fmt::format(", label smoothing {:g}", amount);
  if (const int64_t count = get<int64_t>("slices"); count > 0)
    text += ", " + counted(count, "slice");
  if (const int64_t period = get<int64_t>("sync-every"); period > 0)
    text +=
        fmt::format(", {} exchange every {}", get<std::string>("sync"), counted(period, "step"));
  if (is_asynchronous(values_)) text += ", which is asynchronous and so not repeatable";
  return text;
}

ModelOptions RunSettings::model_options(int replicas) const {
  return {.seed = static_cast<std::uint64_t>(get<int64_t>("seed")),
          .dropout = !get<bool>("no-dropout"),
          .passes = get<int64_t>("accumulate"),
          .sync_batch_norm = get<bool>("sync-batch-norm") && replicas > 1,
          .bf16 = get<std::string>("precision") == "bf16",
          .recompute = get<bool>("recompute"),
          .slices = slices()};
}

SamplerOptions RunSettings::sampler_options() const {
  return {.global_batch = get<int64_t>("global-batch"),
          .shuffle = !get<bool>("no-shuffle"),
          .seed = static_cast<std::uint64_t>(get<int64_t>("seed")),
          .slices = slices()};
}

models::AugmentationChoice RunSettings::augmentation() const {
  return augmentation_of(get<std::string>("augment"), get<bool>("no-augment"));
}

Optimizer RunSettings::optimizer() const {
  const auto name = get<std::string>("optimizer");
  const double rate = get<double>("lr");
  const double momentum = get<double>("momentum");
  const double decay = get<double>("weight-decay");
  if (name == Sgd::kName) return Sgd{.lr = rate, .momentum = momentum, .weight_decay = decay};
  if (name == RmsProp::kName) {
    return RmsProp{.lr = rate, .momentum = momentum, .weight_decay = decay};
  }
  if (momentum != 0) log::warning(fmt::format("--momentum has no effect on {}", name));
  const auto [beta1, beta2] = models::Betas::parse(get<std::string>("betas"));
  if (name == Adam::kName)
    return Adam{.lr = rate, .weight_decay = decay, .beta1 = beta1, .beta2 = beta2};
  return AdamW{.lr = rate, .weight_decay = decay, .beta1 = beta1, .beta2 = beta2};
}

DistributedOptions RunSettings::distributed_options() const {
  SyncOptions sync = sync_choice(values_);
  sync.rate = get<double>("sync-rate");
  sync.momentum = get<double>("sync-momentum");
  sync.scales_gradients = format() == 1;
  return {.clip_norm = get<double>("clip-norm"),
          .compression = values_.enumerator("compression", Compression::kBfloat16),
          .sync = sync};
}

std::optional<Metric> RunSettings::metric() const {
  if (values_.has("metric")) return metric_named(get<std::string>("metric"));
  // The accuracy would prefer the weights that class weights are meant to avoid.
  return get<std::string>("class-weights").empty() ? std::nullopt
                                                   : std::optional(Metric::kBalancedAccuracy);
}

int64_t RunSettings::last_step(const models::Recipe& recipe, int64_t steps_per_epoch) const {
  const int64_t steps = values_.get<int64_t>("steps").value_or(INT64_MAX);
  if (values_.has("steps") && !values_.has("epochs")) return steps;
  if (recipe.steps > 0 && !values_.has("epochs")) return recipe.steps;
  return std::min(steps, values_.get<int64_t>("epochs").value_or(recipe.epochs) * steps_per_epoch);
}

TrainOptions RunSettings::train_options(int64_t last_step) const {
  RateSchedule schedule{.peak = get<double>("lr"),
                        .warmup_steps = get<int64_t>("warmup-steps"),
                        .total_steps = last_step,
                        .minimum = get<double>("min-lr")};
  if (get<std::string>("lr-schedule") == "step") schedule.decay = RateSchedule::Decay::kStep;
  if (get<std::string>("lr-schedule") == "cosine") schedule.decay = RateSchedule::Decay::kCosine;
  return {.steps = last_step,
          .schedule = schedule,
          .evaluate = !get<bool>("no-eval"),
          .metric = metric(),
          .early_stop = get<int64_t>("early-stop"),
          .checkpoint_every = get<int64_t>("checkpoint-every"),
          .keep = get<int64_t>("keep"),
          .log_every = get<int64_t>("log-every"),
          .settings = to_json(),
          .spare_copies = get<int64_t>("spare-copies"),
          .eval_every = get<int64_t>("eval-every")};
}

}  // namespace halay
