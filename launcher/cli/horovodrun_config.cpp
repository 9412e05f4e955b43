#include "launcher/cli/horovodrun_config.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

namespace halay::cli {
namespace {

struct Section {
  /// A key's flag is this, followed by the key. The key `enabled` is the section's own flag.
  std::string prefix;
  std::vector<std::string> keys;
};

const std::map<std::string, Section>& sections() {
  static const std::map<std::string, Section> kSections{
      {"params",
       {"",
        {"fusion_threshold_mb", "cycle_time_ms", "cache_capacity", "hierarchical_allreduce",
         "hierarchical_allgather", "torus_allreduce"}}},
      {"autotune",
       {"autotune_",
        {"enabled", "log_file", "warmup_samples", "steps_per_sample", "bayes_opt_max_samples",
         "gaussian_process_noise"}}},
      {"timeline", {"timeline_", {"filename", "mark_cycles"}}},
      {"stall_check",
       {"stall_check_", {"enabled", "warning_time_seconds", "shutdown_time_seconds"}}},
      {"library_options",
       {"",
        {"mpi_threads_disable", "num_nccl_streams", "thread_affinity", "gloo_timeout_seconds"}}},
      {"logging", {"log_", {"level", "with_timestamp", "hide_timestamp"}}}};
  return kSections;
}

[[noreturn]] void reject(const YAML::Node& key, const std::string& problem) {
  throw YAML::Exception(key.Mark(), fmt::format("{} {}", quoted_start(key.Scalar()), problem));
}

void read_section(const YAML::Node& title, const YAML::Node& entries,
                  const std::vector<FlagGroup>& groups, Flags& flags) {
  const auto found = sections().find(title.Scalar());
  if (found == sections().end()) {
    std::vector<std::string> titles{"controller"};
    for (const auto& [known, section] : sections()) titles.push_back(known);
    reject(title, "is not a section; choose " + alternatives(titles));
  }
  if (!entries.IsMap() && !entries.IsNull()) reject(title, "takes indented keys with values");
  const auto& [prefix, keys] = found->second;
  for (const auto& entry : entries) {
    const YAML::Node key = entry.first;
    const YAML::Node value = entry.second;
    if (std::find(keys.begin(), keys.end(), key.Scalar()) == keys.end())
      reject(key, fmt::format("is not a key of {}; choose {}", title.Scalar(), alternatives(keys)));
    if (value.IsNull()) continue;
    if (!value.IsScalar()) reject(key, "takes one value");
    std::string name = key.Scalar() == "enabled" ? title.Scalar() : prefix + key.Scalar();
    std::replace(name.begin(), name.end(), '_', '-');
    if (flags.has(name)) reject(key, "is set twice");
    const Flag& flag = *find_flag(groups, name);
    // YAML has several spellings of a truth value, such as `no` and `Off`.
    bool truth = false;
    const bool is_truth =
        flag.kind == Flag::Kind::kSwitch && YAML::convert<bool>::decode(value, truth);
    try {
      flags.values[name] = is_truth ? FlagValue(truth) : flag.parse(value.Scalar());
    } catch (const InputError& error) {
      reject(key, error.what());
    }
  }
}

}  // namespace

Flags parse_horovodrun_config(const std::string& text, const Path& path,
                              const std::vector<FlagGroup>& groups) {
  try {
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull())
      throw YAML::Exception(root.Mark(), "expected sections such as `params:`");
    Flags flags;
    for (const auto& entry : root) {
      if (entry.first.Scalar() != "controller") {
        read_section(entry.first, entry.second, groups, flags);
      } else if (!entry.second.IsNull()) {
        std::string name = entry.second.Scalar();
        std::transform(name.begin(), name.end(), name.begin(),
                       [](unsigned char letter) { return std::tolower(letter); });
        if (name != "gloo" && name != "mpi") reject(entry.first, "takes gloo or mpi");
        flags.values[name] = true;
      }
    }
    return flags;
  } catch (const YAML::DeepRecursion&) {
    reject_file(path, "is nested too deeply");
  } catch (const YAML::Exception& error) {
    reject_file(path, fmt::format("line {}: {}", error.mark.line + 1, error.msg));
  }
}

}  // namespace halay::cli
