#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

// This is a simulated GPU. Its streams run nothing until the host queries an event, and then run
// only what that event depends on, so a missing wait gives a wrong result. Only queued work can
// access its memory. Misuse that a real GPU might tolerate ends the process with a message.
namespace halay::stand_in {

/// A piece of queued work. It returns false if it is not finished and must be called again later.
using Task = std::function<bool()>;

struct Stream {
  std::deque<Task> tasks;
  std::int64_t finished = 0;

  std::int64_t end() const { return finished + std::ssize(tasks); }
  /// Runs tasks as far as it can, and returns whether the first `position` have finished. The
  /// caller must hold the lock.
  bool run_to(std::int64_t position);
};

std::unique_lock<std::recursive_mutex> lock();

void require(bool condition, std::string_view otherwise);

/// Returns this thread's GPU, one of the machine's 8. It is -1 until the thread calls
/// cudaSetDevice.
int& current_gpu();

cudaStream_t make_stream();
/// Ends the process if `stream` is the default stream, or if this thread has selected no GPU.
Stream& stream_of(cudaStream_t stream);
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Runs all streams to their end, as a CUDA call that blocks the host does.
void synchronize();

/// Pauses all other streams after the tasks that they hold now, until `release_streams` is called.
void hold_other_streams(const Stream& running);
void release_streams();

std::size_t allocated_bytes();
/// Returns device memory that is filled with NaNs, or null if the request is too large.
void* allocate_device(std::size_t bytes);
void free_device(void* data);
bool on_device(const void* data);
/// Ends the process unless all of the bytes lie in one device allocation.
void require_device(const void* data, std::int64_t bytes, std::string_view name);
/// Ends the process if a kernel's arguments contain an address of host memory.
void refuse_host_pointers(std::span<const std::byte> arguments);

/// Reads an `alpha` or `beta`, which must be a float on the host.
float scalar(const void* value);

/// Rounds `value` to TF32, as a tensor core does.
float to_tf32(float value);

/// Appends a line to the file that HALAY_STAND_IN_TRACE names, if that variable is set.
void trace(std::string_view event);

}  // namespace halay::stand_in
