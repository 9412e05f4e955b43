#include <array>
#include <cstring>

#include "core/backends/cuda/launch_collector.h"
#include "core/backends/cuda/libraries.h"
#include "core/backends/cuda/pinning.h"
#include "core/base/text.h"
#include "core/device/memory_advice.h"

namespace halay::cuda {
namespace {

/// Holds one CUDA stream for each Queue, and a spare one that never waits for them.
class Streams {
 public:
  explicit Streams(PinnedGpu gpu) : gpu_(std::move(gpu)) {
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "making streams");
    for (std::size_t index = 0; index < streams_.size(); ++index) {
      // Other ranks wait for a collective, so its stream has priority over compute.
      const bool is_exchange = index == static_cast<std::size_t>(Queue::kExchange);
      streams_[index] = create(cudaStreamCreateWithPriority, cudaStreamDestroy, "making streams",
                               cudaStreamNonBlocking, is_exchange ? highest : lowest);
    }
  }

  const PinnedGpu& gpu() const { return gpu_; }

  /// Returns the queue's stream, and makes the GPU current for the calling thread.
  cudaStream_t operator[](Queue queue) const {
    gpu_.select();
    return streams_[static_cast<std::size_t>(queue)].get();
  }

  cudaStream_t spare() const {
    gpu_.select();
    return streams_.back().get();
  }

 private:
  PinnedGpu gpu_;
  std::array<Owned<cudaStream_t>, 4> streams_;
};

class CudaEvent final : public Event {
 public:
  CudaEvent(const Streams& streams, LaunchCollector& collector)
      : streams_(streams),
        collector_(collector),
        event_(create(cudaEventCreateWithFlags, cudaEventDestroy, "making an event",
                      cudaEventDisableTiming)) {}

  void record(Queue queue) override {
    if (queue == Queue::kCompute) collector_.flush();
    check(cudaEventRecord(event_.get(), streams_[queue]), "recording an event");
  }

  void hold(Queue queue) const override {
    if (queue == Queue::kCompute) collector_.flush();
    hold_stream(streams_[queue]);
  }

  void hold_stream(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_.get(), 0), "ordering streams");
  }

  bool reached() const override {
    streams_.gpu().select();
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "running queued work");
    return status == cudaSuccess;
  }

 private:
  const Streams& streams_;
  LaunchCollector& collector_;
  Owned<cudaEvent_t> event_;
};

cudaMemcpyKind direction(Memory from, Memory to) {
  if (from == Memory::kHost)
    return to == Memory::kHost ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice;
  return to == Memory::kHost ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

class CudaDevice final : public Gpu {
 public:
  CudaDevice(PinnedGpu gpu, const GpuOptions& options)
      : streams_(std::move(gpu)),
        collector_(std::make_shared<LaunchCollector>(streams_.gpu(), streams_[Queue::kCompute],
                                                     options.cuda_graphs)),
        libraries_(*this, streams_[Queue::kCompute], options) {}

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  /// The graphs name kernels of the libraries, so they go first.
  ~CudaDevice() override { collector_->forget_graphs(); }

  std::string description() const override {
    const PinnedGpu& gpu = streams_.gpu();
    // Without TF32 no precision is named, since it is a model that chooses bfloat16.
    return fmt::format("cuda:{} ({}, {}{})", gpu.number, gpu.name, gpu.uuid,
                       libraries_.options().tf32 ? ", tf32 allowed" : "");
  }
  Memory memory() const override { return Memory::kDevice; }
  std::string uuid() const override { return streams_.gpu().uuid; }
  void* stream(Queue queue) override { return stream_for(queue); }

  void run_as_graphs(const std::function<void()>& task) override {
    collector_->run_as_graphs(task);
  }

  bool uses_graphs() const override { return collector_->uses_graphs(); }

  Kernel keep_foreign_kernel_outside_graphs(Kernel kernel) override {
    return collector_->keep_foreign_kernel_outside_graphs(std::move(kernel));
  }

  void copy_past_queues(BufferView from, BufferView to) override {
    // A copy to pageable memory returns when it has finished.
    check(
        cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDeviceToHost, streams_.spare()),
        "copying");
  }

  void expand_images(const ImageExpansion& images, Queue queue) override {
    cuda::expand_images(images, stream_for(queue));
  }

  void hold_stream(void* stream, const Event& event) override {
    streams_.gpu().select();
    dynamic_cast<const CudaEvent&>(event).hold_stream(static_cast<cudaStream_t>(stream));
  }

  void add_up(BufferView terms, BufferView sum, double divisor, Queue queue) override {
    cuda::add_up(terms, sum, divisor, stream_for(queue));
  }

  void add(BufferView term, BufferView sum, Queue queue) override {
    if (sum.elements == 0) return;
    run(kernels::Add{sum.elements, {sum.data}, {term.data}, {sum.data}}, stream_for(queue));
  }

  void divide(BufferView values, double divisor, Queue queue) override {
    cuda::divide(values, divisor, stream_for(queue));
  }

  void convert(BufferView from, BufferView to, Queue queue) override {
    run(kernels::Cast{from.elements, from.data, from.type, to.data, to.type}, stream_for(queue));
  }

  std::int64_t used_bytes() const override {
    const auto [unused, total] = free_and_total_bytes();
    return total - unused;
  }

  std::int64_t free_bytes() const override { return free_and_total_bytes().first; }

  Buffer allocate(std::int64_t elements, DataType type) override {
    streams_.gpu().select();
    const std::int64_t bytes = std::max<std::int64_t>(elements * bytes_per_element(type), 1);
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      throw DeviceError(fmt::format("the GPU is out of memory: cannot allocate {} MiB; {}",
                                    bytes >> 20, kMemoryAdvice));
    }
    check(status, "allocating memory");
    Buffer buffer({static_cast<std::byte*>(data), elements, type, Memory::kDevice},
                  [collector = collector_](std::byte* memory) { collector->release(memory); });
    zero(buffer.view());
    // The zeroing must finish now, because another queue may be the first to use the buffer.
    drain(Queue::kCompute);
    return buffer;
  }

  Buffer allocate_staging(std::int64_t elements, DataType type) override {
    streams_.gpu().select();
    const std::int64_t bytes = std::max<std::int64_t>(elements * bytes_per_element(type), 1);
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "pinning host memory");
    std::memset(data, 0, bytes);
    return {{static_cast<std::byte*>(data), elements, type}, cudaFreeHost};
  }

  void copy(BufferView from, BufferView to, Queue queue) override {
    if (from.bytes() == 0) return;
    check(cudaMemcpyAsync(to.data, from.data, from.bytes(), direction(from.memory, to.memory),
                          stream_for(queue)),
          "copying");
  }

  void zero(BufferView view) override {
    if (view.bytes() == 0) return;
    check(cudaMemsetAsync(view.data, 0, view.bytes(), stream_for(Queue::kCompute)),
          "clearing memory");
  }

  Kernel compile(const ops::Op& op) override {
    const Backend backend{streams_[Queue::kCompute], workspace_, libraries_,
                          libraries_.options().tf32};
    Kernel kernel = compile_as_cudnn_graph(op, backend);
    if (!kernel) kernel = compile_plain(op, backend);
    return collector_->adopt(op, std::move(kernel));
  }

  std::unique_ptr<Event> make_event() override {
    streams_.gpu().select();
    return std::make_unique<CudaEvent>(streams_, *collector_);
  }

 private:
  std::pair<std::int64_t, std::int64_t> free_and_total_bytes() const {
    streams_.gpu().select();
    std::size_t unused = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&unused, &total), "asking for the free memory");
    return {unused, total};
  }

  /// Returns the stream for work that must follow all earlier work on its queue.
  cudaStream_t stream_for(Queue queue) {
    if (queue == Queue::kCompute) collector_->flush();
    return streams_[queue];
  }

  Streams streams_;
  /// Each buffer shares this, since it frees them and a buffer may outlive its device.
  std::shared_ptr<LaunchCollector> collector_;
  Libraries libraries_;
  Workspace workspace_{*this};
};

}  // namespace
}  // namespace halay::cuda

halay::Gpu* halay::halay_open_gpu(int local_rank, const GpuOptions& options) {
  return new cuda::CudaDevice(cuda::pin_gpu(local_rank), options);
}
