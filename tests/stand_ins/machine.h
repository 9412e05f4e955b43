#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

// This is a simulated GPU. Its streams run nothing until the host queries an event, and then run
// only what that event depends on, starting with the other streams' part of it. So a missing wait
// gives a wrong result, whichever thread queries first. Only queued work can access its memory.
// Misuse that a real GPU might tolerate ends the process with a message.
namespace halay::stand_in {

/// A piece of queued work. It returns false if it is not finished and must be called again later.
using Task = std::function<bool()>;

/// A piece of work in a graph.
struct Node {
  std::function<void()> work;
  /// The starts of the device allocations that the work was given.
  std::vector<const void*> allocations;
};

struct Graph {
  std::vector<std::shared_ptr<Node>> nodes;
  /// Whether a call has failed during the capture.
  bool is_invalid = false;
};

/// What a kernel's address stands for.
struct KernelFunction {
  /// Copies the arguments of a launch into its work.
  std::function<void()> (*bind)(void** arguments, unsigned blocks);
  unsigned most_shared_bytes = 48 << 10;
};

struct Stream {
  std::deque<Task> tasks;
  std::int64_t finished = 0;
  /// The tasks that wait for an event and have not been seen to finish, each with its position.
  std::deque<std::pair<std::int64_t, Task>> waits;
  /// While this is set, `enqueue` adds to it and not to `tasks`.
  std::unique_ptr<Graph> capture;

  std::int64_t end() const { return finished + std::ssize(tasks); }
  /// Adds a task that finishes when an event has been reached.
  void add_wait(const Task& reach_event);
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
/// Ends the process if `stream` is the default stream or is being captured, or if this thread has
/// selected no GPU.
Stream& stream_of(cudaStream_t stream);
/// During a capture, `work` becomes a node and may run many times. The node names the memory that
/// this thread has passed to `require_device` or `refuse_host_pointers` since the previous node.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Runs one stream or else all to their end, as a CUDA call that blocks the host does.
void synchronize(const Stream* only = nullptr);

void begin_capture(cudaStream_t stream);
std::unique_ptr<Graph> end_capture(cudaStream_t stream);
/// Returns null unless the stream is being captured.
Graph* capture_of(cudaStream_t stream);
/// Ends the process if this thread is capturing, since a replay would not repeat `action`.
void refuse_during_capture(std::string_view action);

/// Pauses all other streams after the tasks that they hold now, until `release_streams` is called.
void hold_other_streams(const Stream& running);
void release_streams();

std::size_t allocated_bytes();
/// Returns device memory that is filled with NaNs, or null if the request is too large.
void* allocate_device(std::size_t bytes);
void free_device(void* data);
bool on_device(const void* data);
bool is_allocated(const void* start);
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

/// Does the same with HALAY_STAND_IN_CALLS, for the calls that every step makes.
void count_call(std::string_view call);

}  // namespace halay::stand_in
