#include "launcher/settings/conflicts.h"

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/settings/sync_choice.h"

namespace halay {

void check_new_run(const Flags& flags) {
  if (flags.has("batch") && flags.has("global-batch"))
    throw InputError("--batch and --global-batch both set the batch; give only one");
  for (const std::string name : {"sync", "sync-rate", "sync-momentum"}) {
    if (flags.has(name) && !flags.has("sync-every"))
      throw InputError(fmt::format("--{} needs --sync-every", name));
  }
  const std::string method = flags.get<std::string>("sync").value_or("average");
  if (flags.has("sync-momentum") && method != "momentum")
    throw InputError("--sync-momentum needs --sync momentum");
  if (flags.has("sync-rate") && method != "momentum" && method != "elastic")
    throw InputError("--sync-rate needs --sync momentum or elastic");
  if (flags.has("sync-every") && flags.on("sync-batch-norm"))
    throw InputError(
        "--sync-batch-norm exchanges in every step, which --sync-every avoids; drop one");
  if (flags.has("slices") && flags.on("sync-batch-norm"))
    throw InputError(
        "--sync-batch-norm takes all ranks' statistics, and --slices each slice's; drop one");
}

void refuse_impossible_pairs(const Flags& settings) {
  const auto number = [&](const char* name) {
    return settings.get<std::int64_t>(name).value_or(0);
  };
  const auto refuse = [](std::string_view first, std::string_view second) {
    throw InputError(fmt::format("--{} and --{} cannot be combined", first, second));
  };
  const std::int64_t slices = number("slices");
  const bool is_split = number("model-parallel") > 1;
  const bool takes_local_steps = number("sync-every") > 0;
  if (is_split && takes_local_steps) refuse("model-parallel", "sync-every");
  if (is_split || takes_local_steps) {
    const char* other = is_split ? "model-parallel" : "sync-every";
    const std::string shard = settings.required_text("shard");
    if (shard != "auto" && shard != "none") refuse("shard " + shard, other);
    if (slices > 0) refuse("slices", other);
    if (number("spare-copies") > 0) refuse("spare-copies", other);
  }
  if (settings.has("max-staleness") && !is_asynchronous(settings))
    throw InputError("--max-staleness needs --sync downpour, dynsgd or adag");
  if (is_asynchronous(settings) && settings.required_text("compression") != "none")
    refuse("sync " + settings.required_text("sync"), "compression");
  if (slices > 0 && settings.required_text("compression") != "none")
    refuse("slices", "compression");
  if (slices > 0 && settings.on("no-deterministic")) refuse("slices", "no-deterministic");
  if (slices > number("global-batch")) {
    throw InputError(fmt::format("--slices {} is more than the global batch's {}", slices,
                                 counted(number("global-batch"), "sample")));
  }
}

}  // namespace halay
