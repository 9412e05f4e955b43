#pragma once

#include <span>
#include <vector>

#include "core/comm/collective_traits.h"
#include "halay/comm/communicator.h"
#include "halay/device/device.h"

namespace halay {

/// A communicator for a device's memory. It wraps the `host` communicator of the same ranks, which
/// must outlive it. Collectives on host memory are forwarded to `host`, and are not ordered with
/// those on device memory.
class DeviceCommunicator : public Communicator {
 public:
  DeviceCommunicator(Communicator& host, Device& device) : host_(host), device_(device) {}

  int rank() const final { return host_.rank(); }
  int size() const final { return host_.size(); }
  std::string host_of(int rank) const final { return host_.host_of(rank); }

  Work start(const Collective& collective) final {
    if (collective.buffer.memory == Memory::kHost || collective.kind == Collective::Kind::kBarrier)
      return host_.start(collective);
    check_collective(collective, rank(), size());
    if (size() > 1) return start_on_device(collective);
    run_alone(collective);
    return {};
  }

  void run(const Collective& collective) final {
    return collective.buffer.memory == Memory::kHost ? host_.run(collective)
                                                     : start(collective).wait();
  }

  Buffer allocate(std::int64_t elements, DataType type) final {
    return host_.allocate(elements, type);
  }

  std::vector<Range> allreduce_shards(std::int64_t elements, std::int32_t granule) const final {
    return host_.allreduce_shards(elements, granule);
  }

  std::unique_ptr<Communicator> split(int color, int key) final {
    std::unique_ptr<Communicator> part = host_.split(color, key);
    if (!part) return nullptr;
    std::unique_ptr<DeviceCommunicator> extended = extend(*part);
    extended->owned_host_ = std::move(part);
    return extended;
  }

  bool set_excused(bool excused) final { return host_.set_excused(excused); }
  bool allows_threads() const final { return host_.allows_threads(); }
  void set_algorithm(Algorithm algorithm) final { host_.set_algorithm(algorithm); }

  void set_timeout(Seconds timeout) override { host_.set_timeout(timeout); }
  void abandon() noexcept override { host_.abandon(); }

  virtual bool is_nccl() const { return false; }

  /// Makes a failure end the process if it hits a collective that has been waited for. The abort
  /// would let the GPU go on with undefined results, which other libraries' streams cannot learn.
  virtual void end_process_if_results_are_lost() {}

  /// Makes a failure put the abort off for a while. The queues then stay stuck behind the failed
  /// collective, and cannot spoil the weights with its undefined results.
  virtual void delay_aborts(bool /*delays*/) {}
  /// Puts the abort off until `abandon`, and lets the host wait for events again. Returns false if
  /// it is too late for that.
  virtual bool prevent_abort() { return true; }

 protected:
  friend std::vector<Work> start_together(Communicator& group,
                                          std::span<const Collective> collectives);
  friend Communicator& host_group(Communicator& group);
  virtual std::vector<Work> start_together_on_device(std::span<const Collective> collectives);

  /// Starts a collective that runs after all work now on the compute queue.
  virtual Work start_on_device(const Collective& collective) = 0;

  /// Returns a communicator of the same kind that wraps the subgroup `part`. Collective over
  /// `part`.
  virtual std::unique_ptr<DeviceCommunicator> extend(Communicator& part) = 0;

  Communicator& host() const { return host_; }
  Device& device() const { return device_; }

 private:
  /// Runs a collective of a group that has only this rank.
  void run_alone(const Collective& collective);

  Communicator& host_;
  Device& device_;
  std::unique_ptr<Communicator> owned_host_;
};

/// Starts the collectives in their order, and in one launch where NCCL runs them. All ranks must
/// start the same ones together. The caller must wait for all results.
std::vector<Work> start_together(Communicator& group, std::span<const Collective> collectives);

/// Returns the communicator that runs the group's collectives on host memory.
Communicator& host_group(Communicator& group);

/// Returns whether the group moves device memory through NCCL.
bool uses_nccl(const Communicator& group);

}  // namespace halay
