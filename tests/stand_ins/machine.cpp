#include "tests/stand_ins/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <thread>
#include <utility>

#include "core/base/back_off.h"
#include "core/base/environment.h"
#include "halay/base/clock.h"
#include "halay/base/range.h"

namespace halay::stand_in {
namespace {

constexpr std::size_t kAddressSpace = std::size_t{64} << 30;
constexpr std::int64_t kPage = 4096;

struct Machine {
  std::recursive_mutex mutex;
  std::list<Stream> streams;
  /// Device memory comes from this range. No address is reused, so a use after free is detected.
  std::byte* base = static_cast<std::byte*>(
      mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = kPage;
  std::map<const std::byte*, std::size_t, std::greater<>> allocations;
  int accesses = 0;
  bool is_held = false;
};

Machine& machine() {
  static Machine& instance = *new Machine;  // It is leaked, to outlive the modules' statics.
  return instance;
}

/// Makes device memory readable and writable while the object lives.
struct DeviceMemoryAccess {
  DeviceMemoryAccess() {
    if (machine().accesses++ == 0) mprotect(machine().base, machine().used, PROT_READ | PROT_WRITE);
  }
  DeviceMemoryAccess(const DeviceMemoryAccess&) = delete;
  DeviceMemoryAccess& operator=(const DeviceMemoryAccess&) = delete;
  ~DeviceMemoryAccess() {
    if (--machine().accesses == 0) mprotect(machine().base, machine().used, PROT_NONE);
  }
};

/// The stream that this thread is capturing, and the allocations that its next node names.
thread_local Stream* capturing = nullptr;
thread_local std::vector<const void*> named_allocations;

Stream& any_stream(cudaStream_t stream) {
  require(stream != nullptr, "work was put on the default stream");
  require(current_gpu() >= 0, "a stream was used before cudaSetDevice");
  return *reinterpret_cast<Stream*>(stream);
}

void name_allocation(const std::byte* data) {
  if (capturing == nullptr) return;
  const auto held = lock();
  const auto found = machine().allocations.lower_bound(data);
  if (found != machine().allocations.end() && data < found->first + found->second)
    named_allocations.push_back(found->first);
}

void append_line(const std::optional<std::string>& path, std::string_view line) {
  if (path) std::ofstream(*path, std::ios::app) << std::string(line) + '\n';
}

}  // namespace

void Stream::add_wait(const Task& reach_event) {
  waits.emplace_back(end(), reach_event);
  tasks.push_back(reach_event);
}

bool Stream::run_to(std::int64_t position) {
  if (finished >= position) return true;
  const DeviceMemoryAccess access;
  // The awaited work runs first, so that it overtakes each task here that it has not waited for.
  while (!waits.empty() && waits.front().first < position && waits.front().second())
    waits.pop_front();
  for (; finished < position && tasks.front()(); ++finished) tasks.pop_front();
  return finished >= position;
}

std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(machine().mutex); }

void require(bool condition, std::string_view otherwise) {
  if (condition) return;
  std::cerr << "stand-in: " << otherwise << '\n';
  _exit(70);
}

int& current_gpu() {
  thread_local int gpu = -1;
  return gpu;
}

cudaStream_t make_stream() {
  const auto held = lock();
  return reinterpret_cast<cudaStream_t>(&machine().streams.emplace_back());
}

Stream& stream_of(cudaStream_t stream) {
  // CUDA would capture some such calls. But an event would then belong to the graph, so that no
  // thread could query it, and a collective would tie the ranks' captures together.
  require(capture_of(stream) == nullptr,
          "an event, a collective or a graph was put on a stream during its capture");
  return any_stream(stream);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const auto held = lock();
  if (Graph* capture = capture_of(stream)) {
    require(capturing == &any_stream(stream), "a thread queued work in another thread's capture");
    capture->nodes.push_back(
        std::make_shared<Node>(Node{std::move(work), std::exchange(named_allocations, {})}));
    return;
  }
  count_call("launch");
  stream_of(stream).tasks.emplace_back([work = std::move(work)] {
    work();
    return true;
  });
}

void begin_capture(cudaStream_t stream) {
  const auto held = lock();
  refuse_during_capture("another capture");
  capturing = &stream_of(stream);
  capturing->capture = std::make_unique<Graph>();
  named_allocations.clear();
}

std::unique_ptr<Graph> end_capture(cudaStream_t stream) {
  const auto held = lock();
  require(std::exchange(capturing, nullptr) == &any_stream(stream),
          "a thread ended a capture that it had not begun");
  return std::move(any_stream(stream).capture);
}

Graph* capture_of(cudaStream_t stream) { return any_stream(stream).capture.get(); }

void refuse_during_capture(std::string_view action) {
  if (capturing != nullptr)
    require(false, std::string(action) + " is not allowed during a capture");
}

void synchronize(const Stream* only) {
  refuse_during_capture("blocking the host");
  trace("synchronize");
  for (const Stopwatch waiting;; back_off(waiting.elapsed())) {
    const auto held = lock();
    bool idle = true;
    for (Stream& stream : machine().streams) {
      if (only == nullptr || only == &stream) idle = stream.run_to(stream.end()) && idle;
    }
    if (idle) return;
    require(waiting.elapsed() < Seconds(120), "the host is blocked behind work that never ends");
  }
}

void hold_other_streams(const Stream& running) {
  machine().is_held = true;
  for (Stream& stream : machine().streams) {
    if (&stream != &running) stream.tasks.emplace_back([] { return !machine().is_held; });
  }
}

void release_streams() {
  const auto held = lock();
  machine().is_held = false;
}

std::size_t allocated_bytes() {
  const auto held = lock();
  std::size_t total = 0;
  for (const auto& [start, bytes] : machine().allocations) total += bytes;
  return total;
}

void* allocate_device(std::size_t bytes) {
  refuse_during_capture("allocating memory");
  trace("allocate");
  const auto held = lock();
  const auto limit = environment_integer("HALAY_STAND_IN_LARGEST_ALLOCATION").value_or(1LL << 32);
  if (bytes > static_cast<std::size_t>(limit)) return nullptr;
  std::byte* data = machine().base + machine().used;
  machine().used += round_up(static_cast<std::int64_t>(bytes), kPage) + kPage;
  machine().allocations[data] = bytes;
  // The cost of each change of protection grows with the number of pages.
  if (bytes >= 4 << 20) madvise(data, bytes, MADV_HUGEPAGE);
  const DeviceMemoryAccess access;
  return std::memset(data, 0xFF, bytes);
}

void free_device(void* data) {
  refuse_during_capture("freeing memory");
  synchronize();
  const auto held = lock();
  const auto found = machine().allocations.find(static_cast<std::byte*>(data));
  require(found != machine().allocations.end(), "cudaFree of what cudaMalloc did not give");
  madvise(data, found->second, MADV_DONTNEED);
  machine().allocations.erase(found);
}

bool on_device(const void* data) {
  return std::bit_cast<std::uintptr_t>(data) - std::bit_cast<std::uintptr_t>(machine().base) <
         kAddressSpace;
}

bool is_allocated(const void* start) {
  const auto held = lock();
  return machine().allocations.contains(static_cast<const std::byte*>(start));
}

void require_device(const void* data, std::int64_t bytes, std::string_view name) {
  if (bytes == 0) return;
  require(on_device(data), std::string(name) + " is not device memory");
  const auto held = lock();
  const auto* begin = static_cast<const std::byte*>(data);
  const auto found = machine().allocations.lower_bound(begin);
  require(found != machine().allocations.end() && begin + bytes <= found->first + found->second,
          std::string(name) + " is out of bounds");
  name_allocation(begin);
}

void refuse_host_pointers(std::span<const std::byte> arguments) {
  for (std::size_t at = 0; at + sizeof(void*) <= arguments.size(); at += sizeof(void*)) {
    std::uintptr_t word = 0;
    std::memcpy(&word, &arguments[at], sizeof word);
    auto* page = std::bit_cast<void*>(word / kPage * kPage);
    // Small words are counts, not pointers: all mappings lie at far higher addresses.
    const bool mapped = word >> 40U != 0 && msync(page, 1, MS_ASYNC) == 0;
    require(!mapped || on_device(page), "a kernel was given a pointer to host memory");
    name_allocation(std::bit_cast<const std::byte*>(word));
  }
}

float scalar(const void* value) {
  require(value != nullptr && !on_device(value), "alpha and beta must be on the host");
  return *static_cast<const float*>(value);
}

float to_tf32(float value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & 0xFFFFE000U);
}

void trace(std::string_view event) {
  static const auto path = environment_text("HALAY_STAND_IN_TRACE");
  append_line(path, event);
}

void count_call(std::string_view call) {
  static const auto path = environment_text("HALAY_STAND_IN_CALLS");
  append_line(path, call);
}

}  // namespace halay::stand_in
