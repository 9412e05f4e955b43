#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <iterator>
#include <mutex>
#include <thread>

#include "halay/comm/communicator.h"
#include "halay/data/augmentation.h"
#include "halay/data/batch.h"
#include "halay/data/dataset.h"
#include "halay/data/sampler.h"
#include "halay/device/device.h"

namespace halay {

struct LoaderOptions {
  Augmentation augmentation;
  /// This many threads read each batch together.
  int threads = 1;
};

/// Reads a rank's batches on a thread of its own, ahead of the step, and puts them on a device.
/// A batch is valid until the next is taken. One loop at a time may use a loader.
class Loader final : public BatchSource {
 public:
  /// The range of batches that a range-based `for` loop takes.
  class Batches {
   public:
    Batches begin() const { return *this; }
    static std::default_sentinel_t end() { return {}; }
    const Batch& operator*() const { return *batch_; }
    void operator++() { batch_ = loader_->next(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_ == nullptr; }

   private:
    friend class Loader;
    explicit Batches(Loader& loader) : loader_(&loader), batch_(loader.next()) {}

    Loader* loader_;
    const Batch* batch_;
  };

  Loader(DatasetPointer data, Sampler sampler, Device& device, const LoaderOptions& options = {});
  /// Shares each global batch among `group`.
  Loader(const DatasetPointer& data, const SamplerOptions& sampling, const Communicator& group,
         Device& device, const LoaderOptions& options = {});
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() override;

  /// Call only the sampler's const functions, since the loader's thread draws from it.
  const Sampler& sampler() const { return sampler_; }

  Batches epoch(std::int64_t epoch) { return steps(sampler_.steps_of(epoch)); }
  Batches steps(Range steps);

  std::int64_t steps_per_epoch() const override { return sampler_.steps_per_epoch(); }
  void seek(Range steps) override;
  const Batch* next() override;
  std::string description() const override;
  Seconds waited() const override { return waited_; }

 private:
  static constexpr std::int64_t kSlots = 3;

  struct Slot {
    /// The batch's tensors lie here on the host, one after another.
    Buffer staged;
    /// A device that cannot compute on host memory gets this copy.
    Buffer resident;
    std::unique_ptr<Event> uploaded;
    std::unique_ptr<Event> consumed;
    Batch batch;
    /// The batch's tensors within `staged`.
    std::vector<BufferView> on_host;
    std::exception_ptr failure;
  };

  Slot& slot_of(std::int64_t step) { return slots_[step % kSlots]; }
  void stop();
  void read_ahead();
  void fill(Slot& slot, std::int64_t step);
  void read_rows(const Slot& slot, const Sampler::Draw& draw, Range rows) const;

  DatasetPointer data_;
  Sampler sampler_;
  Device& device_;
  LoaderOptions options_;
  std::vector<TensorSpec> specs_;
  std::array<Slot, kSlots> slots_;
  Range steps_;
  std::int64_t next_step_ = 0;
  Seconds waited_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  /// Steps before this are staged.
  std::int64_t filled_end_ = 0;
  /// Steps before this no longer need their staging memory.
  std::int64_t released_end_ = 0;
  bool stopping_ = false;
  std::thread reader_;
};

}  // namespace halay
