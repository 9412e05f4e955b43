#pragma once

#include "core/comm/communicator.h"

namespace halay {

/// A communicator for a device's memory, beside the `host` communicator of the same ranks, which
/// outlives it. Collectives on host memory go to that one, and keep no order with the others.
class DeviceCommunicator : public Communicator {
 public:
  explicit DeviceCommunicator(Communicator& host) : host_(host) {}

  int rank() const final { return host_.rank(); }
  int size() const final { return host_.size(); }
  std::string host_of(int rank) const final { return host_.host_of(rank); }

  Work start(const Collective& collective) final {
    if (collective.buffer.memory == Memory::kHost) return host_.start(collective);
    check_arguments(collective);
    return size() == 1 ? Work() : start_on_device(collective);
  }

  void set_timeout(Seconds timeout) override { host_.set_timeout(timeout); }
  void abandon() noexcept override { host_.abandon(); }

 protected:
  /// The collective follows all that the compute queue holds now.
  virtual Work start_on_device(const Collective& collective) = 0;

  Communicator& host() const { return host_; }

 private:
  Communicator& host_;
};

}  // namespace halay
