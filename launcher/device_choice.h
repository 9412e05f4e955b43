#pragma once

#include "core/device/gpu.h"
#include "halay/job_options.h"
#include "halay/session.h"

namespace halay {

struct DeviceChoice {
  std::unique_ptr<Device> device;
  /// The host threads that this rank may keep busy.
  int threads = 1;
  /// A warning for the user, if the choice wastes something.
  std::string advice;
};

/// Opens this rank's device. Collective: a failure is thrown on every rank.
DeviceChoice choose_device(const Session& session, const JobOptions& options);

}  // namespace halay
