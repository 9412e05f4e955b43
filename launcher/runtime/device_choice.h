#pragma once

#include "core/comm/placement.h"
#include "core/device/gpu.h"
#include "halay/job_options.h"
#include "halay/session.h"

namespace halay {

struct DeviceChoice {
  std::unique_ptr<Device> device;
  Placement placement;
  /// A warning for the user, if the choice wastes something.
  std::string advice;
};

/// Opens the device that `options` ask for: a GPU by `local_rank`, or else the CPU.
DeviceChoice open_device(const JobOptions& options, int local_rank, const Placement& placement);

/// Binds this rank to its cores, and opens its device. Collective: a failure is thrown on every
/// rank.
DeviceChoice choose_device(const Session& session, const JobOptions& options);

/// Logs how `device` multiplies bfloat16, and warns if it has no instructions for that.
void log_bfloat16(const Device& device);

}  // namespace halay
