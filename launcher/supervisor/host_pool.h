#pragma once

#include <map>
#include <memory>

#include "launcher/supervisor/launch.h"

namespace halay::supervisor {

/// Tracks the hosts that an elastic job may use: those that are listed and on which a rank can be
/// started. Each host is probed, since the discovery script may still list a host that has lost its
/// link.
class HostPool {
 public:
  HostPool(const Options& options, Hosts listed) : options_(options), listed_(std::move(listed)) {}

  /// Advances the discovery script and the probes without blocking. Throws InputError if the
  /// script's first run fails.
  void poll();

  /// Makes the pool list and probe the hosts again. Call it after the job has failed.
  void recheck_all();

  /// Returns whether the listing is up to date and every listed host has been probed. After a
  /// failure, it does not wait for hosts that are much slower to answer than the others.
  bool settled() const;

  /// Returns the hosts that passed their probe, in the order in which they are listed.
  Hosts usable() const;

 private:
  enum class Health : std::uint8_t { kUnknown, kGood, kLost };

  struct Record {
    Health health = Health::kUnknown;
    std::unique_ptr<Process> probe;
    int failures = 0;
  };

  void poll_script();
  void poll_host(const std::string& name);

  const Options& options_;
  Hosts listed_;
  std::map<std::string, Record> records_;
  std::unique_ptr<Process> script_;
  std::string script_output_;
  bool is_rechecking_ = false;
  Stopwatch since_answer_;
  bool script_is_new_ = false;
  bool listing_is_fresh_ = false;
  bool ever_listed_ = false;
};

}  // namespace halay::supervisor
