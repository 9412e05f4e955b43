#pragma once

#include <vector>

#include "core/comm/device_communicator.h"
#include "halay/device/device.h"

namespace halay {

/// Takes device memory through pinned host memory and the host's communicator. Its peers may
/// therefore be ranks on a CPU.
class StagedCommunicator final : public DeviceCommunicator {
 public:
  StagedCommunicator(Communicator& host, Device& device)
      : DeviceCommunicator(host, device), mark_(device.make_event()) {}
  ~StagedCommunicator() override;

 private:
  struct Stage {
    Buffer memory;
    std::unique_ptr<Event> downloaded;
    /// Of the result.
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
  /// Those of the collectives after `finished_` in order, then spare ones.
  std::vector<Stage> stages_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
};

}  // namespace halay
