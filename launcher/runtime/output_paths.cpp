#include "launcher/runtime/output_paths.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/folder_lock.h"
#include "core/io/folder_owner.h"
#include "launcher/settings/settings.h"

namespace halay {
namespace {

namespace fs = std::filesystem;

/// Returns `path` relative to `folder`, or an empty path if it lies outside.
Path place_within(const Path& path, const Path& folder) {
  std::error_code ignored;
  const Path place = fs::weakly_canonical(fs::absolute(path), ignored)
                         .lexically_relative(fs::weakly_canonical(fs::absolute(folder), ignored));
  return place.empty() || *place.begin() == ".." ? "" : place;
}

/// Predictions and timelines may be kept beside the data, and be written again.
bool is_earlier_output(const Path& path) {
  const std::string start = first_bytes(path, 512);
  return start.empty() ||
         (start.find("input,") <= 3 && start.find(",prediction") < start.find('\n')) ||
         start.starts_with("{\"traceEvents");
}

bool belongs_to_run(const Path& path, const Path& run) {
  const Path place = place_within(path, run);
  std::vector<std::string> own{".", kFolderOwnerFile, FolderLock::kName};
  own.insert(own.end(), run_files::kAll.begin(), run_files::kAll.end());
  return !place.empty() && std::find(own.begin(), own.end(), place.begin()->string()) != own.end();
}

}  // namespace

void refuse_harmful_output(const Flags& flags, const std::string& name) {
  if (!flags.has(name)) return;
  const Path path = flags.required_text(name);
  std::error_code ignored;
  std::vector<std::string> inputs{"weights"};
  for (const Setting& setting : all_settings()) {
    if (setting.is_input_path) inputs.push_back(setting.flag.name);
  }
  for (const std::string& input : inputs) {
    if (!flags.has(input) || !fs::is_regular_file(path, ignored)) continue;
    if (fs::equivalent(path, flags.required_text(input), ignored))
      reject_file(path, fmt::format("is also --{}, and would be overwritten", input));
    if (!place_within(path, flags.required_text(input)).empty() && !is_earlier_output(path))
      reject_file(path, fmt::format("is part of --{}, and would be overwritten", input));
  }
  if (fs::is_regular_file(path, ignored) && path.extension() == ".safetensors")
    reject_file(path, "holds weights, and would be overwritten");
  if (name != "out" && flags.has("out") && belongs_to_run(path, flags.required_text("out")))
    reject_file(path, fmt::format("belongs to the run in --out; choose another --{}", name));
  const Path parent = fs::weakly_canonical(fs::absolute(path), ignored).parent_path();
  for (const Path& folder : {parent, parent.parent_path()}) {
    if (fs::exists(folder / run_files::kSettings, ignored) && belongs_to_run(path, folder))
      reject_file(path, fmt::format("belongs to a run; choose another --{}", name));
  }
}

}  // namespace halay
