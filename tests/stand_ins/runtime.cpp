// This file stands in for the CUDA runtime.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <vector>

#include "core/base/environment.h"
#include "tests/stand_ins/machine.h"

using namespace halay::stand_in;

struct CUevent_st {  // NOLINT(readability-identifier-naming): CUDA's name
  Stream* stream = nullptr;
  std::int64_t position = 0;

  bool reach() const { return stream == nullptr || stream->run_to(position); }
};

namespace {

/// Parses CUDA_VISIBLE_DEVICES. Like CUDA, it stops at the first entry that names no GPU.
std::vector<int> visible_gpus() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(variable != nullptr ? variable : "0,1,2,3,4,5,6,7");
  std::vector<int> gpus;
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < 8; list.ignore()) gpus.push_back(gpu);
  return gpus;
}

void require_gpu() { require(current_gpu() >= 0, "CUDA was used before cudaSetDevice"); }

std::map<const std::byte*, std::size_t, std::greater<>>& pinned() {
  static std::map<const std::byte*, std::size_t, std::greater<>> allocations;
  return allocations;
}

/// Checks the source or the target of a copy. Returns whether that memory allows an asynchronous
/// copy, as device memory and pinned memory do.
bool check_end(const void* data, std::size_t bytes, bool device) {
  if (device) {
    require_device(data, static_cast<std::int64_t>(bytes), "the device's side of a copy");
    return true;
  }
  require(!on_device(data), "the host's side of a copy is device memory");
  const auto held = lock();
  const auto* begin = static_cast<const std::byte*>(data);
  const auto found = pinned().lower_bound(begin);
  return found != pinned().end() && begin + bytes <= found->first + found->second;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t /*error*/) { return "a stand-in's error"; }

cudaError_t cudaGetDeviceCount(int* count) {
  if (visible_gpus().empty()) return cudaErrorNoDevice;
  *count = static_cast<int>(visible_gpus().size());
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int number) {
  static const std::vector<int> gpus = visible_gpus();
  if (number < 0 || number >= std::ssize(gpus)) return cudaErrorInvalidDevice;
  static const int first = number;
  require(number == first, "one process used two GPUs");
  current_gpu() = gpus[number];
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* number) {
  require_gpu();
  const std::vector<int> gpus = visible_gpus();
  *number = static_cast<int>(std::find(gpus.begin(), gpus.end(), current_gpu()) - gpus.begin());
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int number) {
  *properties = {};
  std::string_view("Stand-in").copy(properties->name, sizeof properties->name - 1);
  std::fill_n(properties->uuid.bytes, 16, static_cast<char>(0x11 * visible_gpus().at(number)));
  const auto capability = halay::environment_integer("HALAY_STAND_IN_CAPABILITY").value_or(90);
  properties->major = static_cast<int>(capability / 10);
  properties->minor = static_cast<int>(capability % 10);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  require_gpu();
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  require_gpu();
  require(flags == cudaStreamNonBlocking, "a stream would synchronise with the default stream");
  *stream = make_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  require_gpu();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  count_call("event");
  const auto held = lock();
  *event = {&stream_of(stream), stream_of(stream).end()};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  count_call("event");
  const auto held = lock();
  stream_of(stream).add_wait([mark = *event] { return mark.reach(); });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  require_gpu();
  refuse_during_capture("querying an event");
  const auto held = lock();
  return event->reach() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  require_gpu();
  *data = allocate_device(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMemGetInfo(std::size_t* unused, std::size_t* total) {
  require_gpu();
  *total = std::size_t{64} << 30U;
  *unused = *total - allocated_bytes();
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  free_device(data);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  require_gpu();
  refuse_during_capture("pinning memory");
  trace("allocate");
  const auto held = lock();
  auto* memory = new std::byte[bytes];
  pinned()[memory] = bytes;
  *data = std::memset(memory, 0xFF, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  synchronize();
  const auto held = lock();
  require(pinned().erase(static_cast<std::byte*>(data)) == 1, "cudaFreeHost of other memory");
  delete[] static_cast<std::byte*>(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool source_stays =
      check_end(from, bytes, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice);
  const bool target_stays =
      check_end(to, bytes, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice);
  if (!source_stays || !target_stays) refuse_during_capture("a copy of pageable memory");
  if (kind == cudaMemcpyHostToDevice) count_call("bytes " + std::to_string(bytes));
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  // A copy from or to pageable memory blocks the host until its stream has come that far.
  if (!source_stays || !target_stays) synchronize(&stream_of(stream));
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  require_device(data, static_cast<std::int64_t>(bytes), "cudaMemsetAsync's target");
  enqueue(stream, [=] { std::memset(data, value, bytes); });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
