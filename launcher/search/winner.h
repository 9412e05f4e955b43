#pragma once

#include <nlohmann/json.hpp>

#include "halay/base/path.h"
#include "launcher/settings/flags.h"

namespace halay::search {

/// Writes `record` as best.json, the weights in the folder `run` as best.safetensors, and the flags
/// of the winning `trial` with the data flags of `base` as best.toml. An earlier winner's refit/
/// moves to refit-trial-N/ first.
void write_best_files(const Path& folder, const nlohmann::ordered_json& record, const Path& run,
                      const Flags& trial, const Flags& base);

}  // namespace halay::search
