#pragma once

#include <map>
#include <memory>

#include "launcher/supervisor/launch.h"

namespace halay::supervisor {

/// The hosts that an elastic job may use now: those that are listed, and on which a rank can be
/// started. A script may go on listing a host that has lost its link, so each is tried.
class HostPool {
 public:
  explicit HostPool(const Options& options) : options_(options), listed_(options.hosts) {}

  /// Moves the discovery script and the tries along. Never blocks. Throws InputError if the
  /// script's first run fails.
  void poll();

  /// After a failure: every host must be tried again.
  void recheck_all();

  /// Whether each listed host has had its try.
  bool settled() const;

  /// In the order of their listing.
  Hosts usable() const;

 private:
  enum class Health : std::uint8_t { kUnknown, kGood, kLost };

  struct Record {
    Health health = Health::kUnknown;
    std::unique_ptr<Process> probe;
  };

  void poll_script();
  void poll_host(const std::string& name);

  const Options& options_;
  Hosts listed_;
  std::map<std::string, Record> records_;
  std::unique_ptr<Process> script_;
  std::string script_output_;
  bool script_is_new_ = false;
  bool listing_is_fresh_ = false;
  bool ever_listed_ = false;
};

}  // namespace halay::supervisor
