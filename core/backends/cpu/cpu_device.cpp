#include "core/backends/cpu/cpu_device.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/mman.h>

#include <cstring>

#include "core/backends/cpu/bfloat16.h"
#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"
#include "core/base/text.h"
#include "core/device/memory_advice.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

class CompletedEvent final : public Event {
 public:
  void record(Queue /*queue*/) override {}
  void hold(Queue /*queue*/) const override {}
  bool reached() const override { return true; }
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  std::string description() const override {
    return fmt::format("cpu ({})", counted(threads_, "thread"));
  }

  Memory memory() const override { return Memory::kHost; }

  Buffer allocate(std::int64_t elements, DataType type) override {
    // Pages from mmap are already zeroed and aligned, and they go back to the system when freed.
    const std::size_t bytes = std::max<std::int64_t>(elements * bytes_per_element(type), 1);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
      throw DeviceError(
          fmt::format("out of memory: cannot allocate {} MiB; {}", bytes >> 20U, kMemoryAdvice));
    }
    madvise(pages, bytes, MADV_HUGEPAGE);
    return {{static_cast<std::byte*>(pages), elements, type},
            [bytes](std::byte* data) { munmap(data, bytes); }};
  }

  Buffer allocate_staging(std::int64_t elements, DataType type) override {
    return allocate(elements, type);
  }

  void copy(BufferView from, BufferView to, Queue /*queue*/) override {
    if (from.bytes() > 0) std::memcpy(to.data, from.data, from.bytes());
  }

  void zero(BufferView view) override {
    if (view.bytes() > 0) std::memset(view.data, 0, view.bytes());
  }

  Kernel compile(const ops::Op& op) override { return make_kernel(op, false); }
  Kernel compile_for_any_threads(const ops::Op& op) override { return make_kernel(op, true); }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CompletedEvent>(); }

 private:
  Kernel make_kernel(const ops::Op& op, bool any_threads) {
    // oneDNN plans a primitive for the thread count that is set when the primitive is created.
    const cpu::ComputeScope planning(threads_, any_threads);
    Kernel kernel = cpu::needs_rounded_copies(op)
                        ? cpu::with_rounded_copies(op, workspace_, rounded_factors_)
                        : cpu::compile_any(op, workspace_);
    return [threads = threads_, kernel = std::move(kernel)](const Frame& frame) {
      const cpu::ComputeScope running(threads);
      kernel(frame);
    };
  }

  int threads_;
  Workspace workspace_{*this};
  Workspace rounded_factors_{*this};
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) {
  if (threads < 1) throw InputError("a CPU device needs at least one thread");
  return std::make_unique<CpuDevice>(threads);
}

std::string bfloat16_instructions() {
  const cpu::Bfloat16Unit unit = cpu::bfloat16_unit();
  if (unit == cpu::Bfloat16Unit::kNone) return {};
  return unit == cpu::Bfloat16Unit::kAmx ? "AMX" : "AVX512-BF16";
}

std::string cpu_libraries() {
  const dnnl_version_t& version = *dnnl_version();
  const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  // Highway gives better instruction sets lower bits, so the lowest set bit is the one in use.
  return fmt::format("oneDNN {}.{}.{}, kernels for {}", version.major, version.minor, version.patch,
                     hwy::TargetName(targets & -targets));
}

}  // namespace halay
