#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

// A pretend GPU. Its streams run nothing until the host asks about an event, and then only what
// that event depends on, so a missing wait gives a wrong result. Its memory can be touched only
// from queued work. Misuse that a real GPU might let pass ends the process with a message.
namespace halay::stand_in {

/// Returns false to be tried again later.
using Task = std::function<bool()>;

struct Stream {
  std::deque<Task> tasks;
  std::int64_t finished = 0;

  std::int64_t end() const { return finished + std::ssize(tasks); }
  /// Returns whether the first `position` tasks have run. Needs the lock.
  bool run_to(std::int64_t position);
};

std::unique_lock<std::recursive_mutex> lock();

void require(bool condition, std::string_view otherwise);

/// The machine has 8 GPUs. -1 until this thread has called cudaSetDevice.
int& current_gpu();

cudaStream_t make_stream();
/// Refuses the default stream, and a thread that has selected no GPU.
Stream& stream_of(cudaStream_t stream);
void enqueue(cudaStream_t stream, std::function<void()> work);
/// What a call that blocks the host does.
void synchronize();

/// Makes all other streams stand still after what they hold now, until `release_streams`.
void hold_other_streams(const Stream& running);
void release_streams();

std::size_t allocated_bytes();
/// Starts full of NaNs. Null when the memory is used up.
void* allocate_device(std::size_t bytes);
void free_device(void* data);
bool on_device(const void* data);
/// Requires all of the bytes to lie in one allocation.
void require_device(const void* data, std::int64_t bytes, std::string_view name);
/// Looks through a kernel's arguments for addresses of host memory.
void refuse_host_pointers(std::span<const std::byte> arguments);

/// Reads an `alpha` or `beta`, which must be a float on the host.
float scalar(const void* value);

/// As a tensor core sees it.
float to_tf32(float value);

/// Adds a line to the file HALAY_STAND_IN_TRACE, if set.
void trace(std::string_view event);

}  // namespace halay::stand_in
