#pragma once

#include <memory>
#include <string>

#include "halay/base/clock.h"
#include "halay/comm/collective.h"

namespace halay {

class Communicator;

/// A collective under way. Its buffer belongs to the communicator until `wait` returns.
class [[nodiscard]] Work {
 public:
  Work() = default;
  /// Internal.
  Work(Communicator& communicator, std::int64_t ticket)
      : communicator_(&communicator), ticket_(ticket) {}

  /// Blocks until the result is there. For device memory, it may hold back the compute queue
  /// instead of the host. Throws CommunicationError or MismatchError.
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

  /// Returns when the collective has finished.
  virtual void run(const Collective& collective) { start(collective).wait(); }

  /// Zeroed host memory that the ranks of a host reach directly, which is the fastest to reduce.
  /// Where shared memory is short it is ordinary, with a warning. It may outlive the communicator.
  /// Collective.
  virtual Buffer allocate(std::int64_t elements, DataType type) = 0;

  /// The ranks that give the same `color` become a group, in the order of their `key` and then of
  /// their rank. A negative color gives null. This communicator outlives the new one. Collective.
  virtual std::unique_ptr<Communicator> split(int color, int key) = 0;

  /// How long a collective may stand still before it fails.
  virtual void set_timeout(Seconds timeout) = 0;

  /// Internal. While excused, this rank may keep the others waiting beyond the timeout, as long as
  /// it is alive. Returns the state before.
  virtual bool set_excused(bool excused) = 0;

  /// Internal. Whether a second thread may use a group from `split` while this one is in use.
  virtual bool allows_threads() const { return false; }

  /// For later collectives on host memory. The same on all ranks.
  virtual void set_algorithm(Algorithm algorithm) = 0;

  /// Gives up all unfinished collectives, so that their buffers may be freed while unwinding.
  /// The communicator is unusable afterwards.
  virtual void abandon() noexcept = 0;

  /// Ends its use in good order. Collective.
  virtual void close() {}

  /// Every rank ends with the same bits.
  void allreduce(BufferView buffer, ReduceOp op = ReduceOp::kSum);
  /// Each rank ends with its shard reduced; the rest of its buffer is unspecified. Without `sizes`,
  /// rank r's shard is `share_of(elements, size, r)`.
  void reduce_scatter(BufferView buffer, ReduceOp op = ReduceOp::kSum,
                      std::vector<std::int64_t> sizes = {});
  /// Each rank gives its shard and ends with all of them.
  void allgather(BufferView buffer, std::vector<std::int64_t> sizes = {});
  void broadcast(BufferView buffer, int root = 0);
  /// Each rank gets its shard of every rank's buffer. For uneven parts, see `gather_sizes`.
  void alltoall(BufferView buffer, BufferView result, std::vector<std::int64_t> sizes = {});
  void barrier();

  /// All ranks' `own` sizes in turn, as `Collective::sizes` takes them: each gives one for an
  /// allgather, or one for each rank for an alltoall.
  std::vector<std::int64_t> gather_sizes(const std::vector<std::int64_t>& own);

 protected:
  friend class Work;
  virtual void finish(std::int64_t ticket) = 0;
};

/// Excuses this rank while it lives: for work that may be slow, such as a save or an evaluation.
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
