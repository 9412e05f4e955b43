#pragma once

#include "core/base/module.h"
#include "halay/device/device.h"
#include "halay/device/gpu_options.h"

namespace halay {

class Gpu : public Device {
 public:
  /// The same in every process, unlike the GPU's number.
  virtual std::string uuid() const = 0;
  /// Makes this GPU the calling thread's current one, and returns the queue's cudaStream_t.
  virtual void* stream(Queue queue) = 0;
  /// Divides values of any type in place, and rounds as the host does.
  virtual void divide(BufferView values, double divisor, Queue queue) = 0;
  /// Of the whole GPU, so with the libraries' own and any other process's.
  virtual std::int64_t used_bytes() const = 0;
};

/// Pins this process to visible GPU number `local_rank`, modulo their count: a task that sees only
/// its own GPU thus takes number 0. Throws Unavailable if there is no GPU to use.
std::unique_ptr<Gpu> open_gpu(int local_rank, const GpuOptions& options);

/// What the CUDA module exports.
extern "C" Gpu* halay_open_gpu(int local_rank, const GpuOptions& options);

}  // namespace halay
