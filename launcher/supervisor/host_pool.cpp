#include "launcher/supervisor/host_pool.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/rank_variables.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kScriptInterval{1};
constexpr Seconds kScriptLimit{60};
/// How long a probe may take. A lost host is also probed again at this interval.
constexpr Seconds kProbeLimit{10};
constexpr int kMostProbesUnderSlurm = 6;
/// A restart leaves out a host that has not answered this long after the others. It joins later.
constexpr Seconds kStragglerLimit{1.5};

}  // namespace

void HostPool::poll() {
  if (!options_.discovery_script.empty()) poll_script();
  for (const Host& host : listed_) poll_host(host.name);
}

void HostPool::poll_script() {
  if (!script_ || (!script_is_new_ && (script_->age() > kScriptInterval || !listing_is_fresh_))) {
    // The script runs through a shell, as in horovodrun, so that it may have arguments. The name of
    // an existing file is quoted, so that it stays one word.
    const std::string& script = options_.discovery_script;
    const bool is_file = std::filesystem::is_regular_file(script);
    script_ = std::make_unique<Process>(
        Words{"sh", "-c", is_file ? shell_quoted(std::filesystem::absolute(script)) : script},
        Process::Capture::kOutput);
    script_is_new_ = true;
  }
  if (!script_is_new_) return;
  if (script_->age() > kScriptLimit) script_->kill();
  const std::optional<int> status = script_->status();
  script_output_ += script_->take_output();
  if (!status) return;
  script_is_new_ = false;
  listing_is_fresh_ = true;
  const std::string output = std::exchange(script_output_, {});
  try {
    if (status != 0)
      throw InputError(fmt::format("--host-discovery-script ended with status {}", *status));
    listed_ = parse_hosts(output, "--host-discovery-script", options_.default_slots);
    ever_listed_ = true;
  } catch (const InputError& error) {
    if (!ever_listed_) throw;
    log::warning(fmt::format("{}; keeping the hosts as they were", error.what()));
  }
}

void HostPool::poll_host(const std::string& name) {
  Record& record = records_[name];
  // A node that has failed does not come back into a SLURM allocation, and each probe is a step.
  if (record.health == Health::kGood ||
      (record.failures >= kMostProbesUnderSlurm && runs_on_slurm_hosts(options_)))
    return;
  if (!record.probe)
    record.probe = std::make_unique<Process>(probe_of(options_, name), Process::Capture::kBoth);
  record.probe->take_output();
  const std::optional<int> status = record.probe->status();
  const bool over = record.probe->age() > kProbeLimit;
  if (!status && !over) return;
  if (status != 0 && record.health == Health::kUnknown)
    log::warning(fmt::format("no rank can be started on {}; going on without it", name));
  if (status == 0) since_answer_.restart();
  record.health = status == 0 ? Health::kGood : Health::kLost;
  if (status != 0 && over) ++record.failures;
  if (status == 0 || over) record.probe.reset();
}

void HostPool::recheck_all() {
  listing_is_fresh_ = false;
  is_rechecking_ = true;
  std::erase_if(records_, [](const auto& entry) { return entry.second.health == Health::kGood; });
}

bool HostPool::settled() const {
  if (!options_.discovery_script.empty() && !listing_is_fresh_) return false;
  if (is_rechecking_ && !usable().empty() && since_answer_.elapsed() > kStragglerLimit) return true;
  return std::all_of(listed_.begin(), listed_.end(), [&](const Host& host) {
    return records_.contains(host.name) && records_.at(host.name).health != Health::kUnknown;
  });
}

Hosts HostPool::usable() const {
  Hosts hosts = listed_;
  std::erase_if(hosts, [&](const Host& host) {
    return !records_.contains(host.name) || records_.at(host.name).health != Health::kGood;
  });
  return hosts;
}

}  // namespace halay::supervisor
