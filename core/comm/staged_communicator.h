#pragma once

#include <vector>

#include "core/comm/device_communicator.h"
#include "halay/device/device.h"

namespace halay {

/// Runs collectives on device memory by copying it to pinned host memory and using the host
/// communicator. Its peers may therefore be ranks on a CPU.
class StagedCommunicator final : public DeviceCommunicator {
 public:
  StagedCommunicator(Communicator& host, Device& device)
      : DeviceCommunicator(host, device), mark_(device.make_event()) {}
  ~StagedCommunicator() override;

 private:
  struct Stage {
    Buffer memory;
    std::unique_ptr<Event> downloaded;
    /// These two views hold the collective's result on the device and on the host.
    BufferView on_device;
    BufferView on_host;
    Work work;
  };

  Work start_on_device(const Collective& collective) override;
  void finish(std::int64_t ticket) override;
  std::unique_ptr<DeviceCommunicator> extend(Communicator& part) override {
    return std::make_unique<StagedCommunicator>(part, device());
  }

  std::unique_ptr<Event> mark_;
  /// Holds the stages of the unfinished collectives in order, followed by spare ones.
  std::vector<Stage> stages_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
};

}  // namespace halay
