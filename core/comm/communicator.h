#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/clock.h"
#include "core/device/buffer.h"
#include "core/device/event.h"

namespace halay {

enum class ReduceOp : std::uint8_t { kSum, kMin, kMax };

/// One collective operation, in place on `buffer`. Rank r's shard of a buffer is
/// `share_of(elements, size, r)`.
struct Collective {
  enum class Kind : std::uint8_t { kAllreduce, kReduceScatter, kAllgather, kBroadcast, kBarrier };

  Kind kind = Kind::kBarrier;
  BufferView buffer;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  /// If set, the buffer is not touched before this event is reached.
  const Event* after = nullptr;
};

std::string_view name_of(Collective::Kind kind);

class Communicator;

/// A collective under way. Its buffer belongs to the communicator until `wait` returns.
class [[nodiscard]] Work {
 public:
  Work() = default;
  Work(Communicator& communicator, std::int64_t ticket)
      : communicator_(&communicator), ticket_(ticket) {}

  /// Blocks until the result is there. For device memory, it may hold back the compute queue
  /// instead of the host. Throws CommunicationError.
  void wait() const;

 private:
  Communicator* communicator_ = nullptr;
  std::int64_t ticket_ = 0;
};

/// A group of ranks. All of them start the same collectives in the same order, each from one
/// thread at a time; they finish in that order.
class Communicator {
 public:
  static constexpr Seconds kDefaultTimeout{300};

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::string host_of(int rank) const = 0;

  /// Queues a collective, which then advances while the caller computes.
  virtual Work start(const Collective& collective) = 0;

  /// How long a collective may stand still before it fails.
  virtual void set_timeout(Seconds timeout) = 0;

  /// Gives up all unfinished collectives, so that their buffers may be freed while unwinding.
  /// The communicator is unusable afterwards.
  virtual void abandon() noexcept = 0;

  /// Ends its use in good order. Collective.
  virtual void close() {}

  /// Every rank ends with the same bits.
  void allreduce(BufferView buffer, ReduceOp op = ReduceOp::kSum);
  /// Each rank ends with its shard reduced; the rest of its buffer is unspecified.
  void reduce_scatter(BufferView buffer, ReduceOp op = ReduceOp::kSum);
  /// Each rank gives its shard and ends with all of them.
  void allgather(BufferView buffer);
  void broadcast(BufferView buffer, int root = 0);
  void barrier();

 protected:
  friend class Work;
  virtual void finish(std::int64_t ticket) = 0;

  /// Throws InputError if `collective` does not fit this group.
  void check_arguments(const Collective& collective) const;
};

}  // namespace halay
