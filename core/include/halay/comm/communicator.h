#pragma once

#include <memory>
#include <string>

#include "halay/base/clock.h"
#include "halay/comm/collective.h"

namespace halay {

class Communicator;

/// A handle to a running collective. The caller must not touch the collective's buffer until `wait`
/// returns.
class [[nodiscard]] Work {
 public:
  Work() = default;
  /// A communicator's `start` creates the handle with this constructor. `wait` passes `ticket` to
  /// its `finish`.
  Work(Communicator& communicator, std::int64_t ticket)
      : communicator_(&communicator), ticket_(ticket) {}

  /// Blocks until the result is ready. For device memory, it may make the compute queue wait
  /// instead of the host. Throws CommunicationError or MismatchError.
  void wait() const;

 private:
  Communicator* communicator_ = nullptr;
  std::int64_t ticket_ = 0;
};

/// A group of ranks. All ranks must start the same collectives in the same order, and the
/// collectives finish in that order. Only one thread at a time may use a communicator.
class Communicator {
 public:
  static constexpr Seconds kDefaultTimeout{300};

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::string host_of(int rank) const = 0;

  /// Queues a collective, which then advances while the caller computes.
  virtual Work start(const Collective& collective) = 0;

  /// Returns when the collective has finished.
  virtual void run(const Collective& collective) { start(collective).wait(); }

  /// Returns zeroed host memory that the other ranks of the host can access directly, which is the
  /// fastest to reduce. If shared memory is short, it warns and returns private memory. The buffer
  /// may outlive the communicator. Collective.
  virtual Buffer allocate(std::int64_t elements, DataType type) = 0;

  /// Returns the range that each rank sums in an allreduce of host memory, which may be empty. The
  /// ranges need not lie in rank order.
  virtual std::vector<Range> allreduce_shards(std::int64_t elements, std::int32_t granule) const;

  /// Forms a new group from the ranks that give the same `color`, ordered by `key` and then by
  /// rank. A negative color returns null. This communicator must outlive the new one. Collective.
  virtual std::unique_ptr<Communicator> split(int color, int key) = 0;

  /// Sets how long a collective may make no progress before it fails.
  virtual void set_timeout(Seconds timeout) = 0;

  /// `Excuse` calls this. While a rank is excused and alive, it may keep the others waiting beyond
  /// the timeout. Returns the previous state.
  virtual bool set_excused(bool excused) = 0;

  /// Returns whether a second thread may use a group from `split` while this group is in use. halay
  /// asks before it runs collectives on another thread, as its NCCL watchdog does.
  virtual bool allows_threads() const { return false; }

  /// Selects the algorithm for later collectives on host memory. All ranks must select the same
  /// one.
  virtual void set_algorithm(Algorithm algorithm) = 0;

  /// Cancels all unfinished collectives, so that their buffers may be freed while an exception
  /// unwinds the stack. The communicator is unusable afterwards.
  virtual void abandon() noexcept = 0;

  /// Shuts the communicator down cleanly. Collective.
  virtual void close() {}

  /// Every rank ends with the same bits.
  void allreduce(BufferView buffer, ReduceOp op = ReduceOp::kSum);
  /// Each rank ends with its own shard reduced, and the rest of its buffer unspecified. Without
  /// `sizes`, rank r's shard is `share_of(elements, size, r)`.
  void reduce_scatter(BufferView buffer, ReduceOp op = ReduceOp::kSum,
                      std::vector<std::int64_t> sizes = {});
  /// Each rank fills its own shard of `buffer`, and ends with all shards.
  void allgather(BufferView buffer, std::vector<std::int64_t> sizes = {});
  void broadcast(BufferView buffer, int root = 0);
  /// Each rank receives its shard of every rank's `buffer` in `result`. For uneven parts, see
  /// `gather_sizes`.
  void alltoall(BufferView buffer, BufferView result, std::vector<std::int64_t> sizes = {});
  void barrier();

  /// Concatenates all ranks' `own` sizes in rank order, as `Collective::sizes` takes them. Each
  /// rank gives one size for an allgather, or one for each rank for an alltoall.
  std::vector<std::int64_t> gather_sizes(const std::vector<std::int64_t>& own);

 protected:
  friend class Work;
  virtual void finish(std::int64_t ticket) = 0;
};

/// While this object lives, this rank may keep the others waiting beyond the timeout. Use it for
/// work that may be slow, such as a save or an evaluation.
class Excuse {
 public:
  explicit Excuse(Communicator& group) : group_(group), before_(group.set_excused(true)) {}
  Excuse(const Excuse&) = delete;
  Excuse& operator=(const Excuse&) = delete;
  ~Excuse() { group_.set_excused(before_); }

 private:
  Communicator& group_;
  bool before_;
};

}  // namespace halay
