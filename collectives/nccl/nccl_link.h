#pragma once

#include <nccl.h>

#include <functional>

#include "halay/base/errors.h"
#include "halay/comm/communicator.h"

namespace halay::nccl {

/// One NCCL communicator in non-blocking mode, the only mode in which an abort is safe. One thread
/// at a time may use it. Failures throw CommunicationError.
class Link {
 public:
  /// Gives the message for an action that has stood still for so long.
  using Explainer = std::function<std::string(std::string_view, Seconds)>;

  /// On the calling thread's current GPU. Collective over `host`.
  Link(Communicator& host, Seconds timeout, Explainer explain_stall);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { abort(); }

  /// NCCL cannot reduce 16-bit integers, nor add in a wider type than it sends.
  static bool can_run(const Collective& collective);

  /// Returns once the collective is on `stream`. An average is only summed.
  void enqueue(const Collective& collective, cudaStream_t stream, Seconds timeout);
  /// Throws if NCCL has met an error in the background.
  void poll();
  void close(Seconds timeout);
  /// Ends all operations, whose results are then junk.
  void abort() noexcept;

 private:
  void issue(const Collective& collective, cudaStream_t stream);
  void issue_alltoall(const Collective& collective, cudaStream_t stream);
  /// Waits until the last call has taken effect.
  void wait_until_ready(std::string_view action, Seconds timeout);

  ncclComm_t communicator_ = nullptr;
  Explainer explain_stall_;
  int rank_;
  int size_;
};

}  // namespace halay::nccl
