#pragma once

#include "core/base/module.h"
#include "core/device/image_expansion.h"
#include "halay/device/device.h"
#include "halay/device/gpu_options.h"

namespace halay {

class Gpu : public Device {
 public:
  /// Identifies the GPU in every process, which its device number does not.
  virtual std::string uuid() const = 0;
  /// Makes this GPU the calling thread's current one, and returns the queue's cudaStream_t. For
  /// compute, it first queues the kernels that `run_as_graphs` has put off, which may block.
  virtual void* stream(Queue queue) = 0;
  /// Makes another library's cudaStream_t wait until `event`, which this GPU made, is reached.
  virtual void hold_stream(void* stream, const Event& event) = 0;

  /// Runs `task`, and puts off its calls of kernels until something else uses the compute queue. A
  /// run of calls that recurs is then queued as one CUDA graph. Calls may nest. When the outermost
  /// returns, all work is queued; if it throws, the calls that were put off are dropped.
  virtual void run_as_graphs(const std::function<void()>& task) = 0;
  /// Returns false if graphs are turned off, or if CUDA has failed to make or launch one.
  virtual bool uses_graphs() const = 0;
  /// Returns `kernel` itself if `compile` made it. Any other may call CUDA on its own, so the
  /// result first queues all earlier work, and puts nothing off while it runs.
  virtual Kernel keep_foreign_kernel_outside_graphs(Kernel kernel) = 0;

  /// Copies to pageable host memory at once, even if the queues are stuck behind a collective.
  virtual void copy_past_queues(BufferView from, BufferView to) = 0;

  virtual void expand_images(const ImageExpansion& images, Queue queue) = 0;
  /// `add_up` takes views whose start and size are multiples of this many elements.
  static constexpr int kAddUpWidth = 8;
  /// Adds bfloat16 `terms`, which lie one after another and are each as long as `sum`. It adds in
  /// their order and in float32, divides, and rounds once to bfloat16.
  virtual void add_up(BufferView terms, BufferView sum, double divisor, Queue queue) = 0;
  /// Adds float32 `term` to `sum`, which has equally many elements.
  virtual void add(BufferView term, BufferView sum, Queue queue) = 0;
  /// Divides values of any type in place, and rounds as the host does.
  virtual void divide(BufferView values, double divisor, Queue queue) = 0;
  /// Converts between float32 and bfloat16. Both views have equally many elements.
  virtual void convert(BufferView from, BufferView to, Queue queue) = 0;
  /// Returns the memory in use on the whole GPU, including that of libraries and other processes.
  virtual std::int64_t used_bytes() const = 0;
  virtual std::int64_t free_bytes() const = 0;
};

/// Opens visible GPU number `local_rank`, modulo the number of visible GPUs, so a task that sees
/// only its own GPU takes number 0. Throws Unavailable if there is no usable GPU.
std::unique_ptr<Gpu> open_gpu(int local_rank, const GpuOptions& options);

/// The entry point of the CUDA module.
extern "C" Gpu* halay_open_gpu(int local_rank, const GpuOptions& options);

}  // namespace halay
