#include "launcher/settings/sync_choice.h"

#include <algorithm>

namespace halay {

SyncOptions sync_choice(const Flags& flags) {
  const auto& names = SyncOptions::kMethodNames;
  const std::string name = flags.get<std::string>("sync").value_or(std::string(names[0]));
  return {
      .every = flags.get<std::int64_t>("sync-every").value_or(0),
      .method = static_cast<SyncOptions::Method>(std::ranges::find(names, name) - names.begin()),
      .max_staleness = flags.get<std::int64_t>("max-staleness").value_or(-1)};
}

double rate_factor(const Flags& flags, int ranks) {
  // Downpour adds up the changes that all ranks have made from nearly the same weights.
  return sync_choice(flags).method == SyncOptions::Method::kDownpour ? 1.0 / ranks : 1;
}

}  // namespace halay
