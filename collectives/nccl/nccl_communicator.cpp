#include <algorithm>
#include <bit>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <tuple>
#include <vector>

#include "collectives/device/gpu_communicator.h"
#include "collectives/nccl/bfloat16_wire.h"
#include "collectives/nccl/nccl_link.h"
#include "collectives/nccl/rank_order_sum.h"
#include "collectives/nccl/stall_inquiry.h"
#include "core/base/deadline.h"
#include "core/base/peer_loss.h"
#include "core/base/text.h"
#include "core/base/wait_clock.h"
#include "core/comm/collective_traits.h"
#include "core/comm/staged_communicator.h"

namespace halay::nccl {
namespace {

constexpr Seconds kWatchInterval{0.05};
constexpr Seconds kAbortLimit{30};
/// A host that is blocked inside CUDA learns of a failure only through the abort.
constexpr Seconds kLongestAbortDelay{5};

std::string what_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

bool is_compressed(const Collective& collective) {
  return collective.compression != Compression::kNone;
}

/// Only the host's ring has the scale factors that keep fp16 from overflowing, and only it has
/// the halves of its own allreduce.
bool runs_in_nccl(const Collective& collective) {
  if (collective.order == Order::kAsAllreduce) return false;
  if (!is_compressed(collective)) return Link::can_run(collective);
  return collective.compression == Compression::kBfloat16 &&
         (collective.op == ReduceOp::kSum || collective.op == ReduceOp::kAverage);
}

/// Runs collectives on the exchange queue. Only events order them with compute, so the host never
/// waits for one. A watchdog thread enforces the timeout, since the host may be blocked inside CUDA
/// behind the collective that is stuck.
class NcclCommunicator final : public DeviceCommunicator {
 public:
  NcclCommunicator(Communicator& host, Gpu& gpu, Seconds timeout)
      : DeviceCommunicator(host, gpu),
        gpu_(gpu),
        stream_(static_cast<cudaStream_t>(gpu.stream(Queue::kExchange))),
        timeout_(timeout),
        inquiry_(host),
        link_(host, timeout, std::bind_front(&NcclCommunicator::explain_stall, this)),
        staged_(host, gpu),
        wire_(gpu, host.rank(), host.size()),
        rank_order_(gpu, host.size()),
        watchdog_([this] { watch(); }) {
    gpu_.set_wait_guard(this, [this] { lock_or_throw(); });
  }

  ~NcclCommunicator() override {
    try {
      // The queue is drained first, since an abort would corrupt results that the caller has waited
      // for only on the device.
      if (std::uncaught_exceptions() == 0 && watchdog_.joinable()) gpu_.drain(Queue::kExchange);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has been aborted already
    }
    gpu_.set_wait_guard(this, nullptr);
    stop_watching();
  }

  bool is_nccl() const override { return true; }

  void end_process_if_results_are_lost() override {
    const std::lock_guard lock(mutex_);
    ends_process_ = true;
  }

  void delay_aborts(bool delays) override {
    const std::lock_guard lock(mutex_);
    delays_aborts_ = delays;
    if (failure_ && !delays) abort();
  }

  bool prevent_abort() override {
    gpu_.set_wait_guard(this, nullptr);
    const std::lock_guard lock(mutex_);
    is_abort_prevented_ = true;
    return !is_aborted_;
  }

  void set_timeout(Seconds timeout) override {
    DeviceCommunicator::set_timeout(timeout);
    const std::lock_guard lock(mutex_);
    timeout_ = timeout;
  }

  void abandon() noexcept override {
    DeviceCommunicator::abandon();
    const std::lock_guard lock(mutex_);
    delays_aborts_ = false;
    fail(std::make_exception_ptr(CommunicationError("an unfinished collective was abandoned")));
  }

  void close() override {
    if (!watchdog_.joinable()) return;
    gpu_.drain(Queue::kExchange);
    host().barrier();
    stop_watching();
    const auto lock = lock_or_throw();
    link_.close(timeout_);
  }

 private:
  struct Pending {
    std::unique_ptr<Event> ready;
    std::unique_ptr<Event> done;
    Collective::Kind kind{};
  };

  /// Locks `mutex_`, or rethrows the stored failure if there is one.
  std::unique_lock<std::mutex> lock_or_throw() {
    std::unique_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    return lock;
  }

  std::unique_ptr<DeviceCommunicator> extend(Communicator& part) override {
    gpu_.stream(Queue::kExchange);  // NCCL uses the thread's current GPU, which this call sets.
    return std::make_unique<NcclCommunicator>(part, gpu_, timeout_);
  }

  Work start_on_device(const Collective& collective) override {
    return runs_in_nccl(collective) ? launch({&collective, 1}) : staged_.start(collective);
  }

  std::vector<Work> start_together_on_device(std::span<const Collective> collectives) override {
    std::vector<Work> works;
    std::vector<Collective> group;
    for (const Collective& collective : collectives) {
      if (runs_in_nccl(collective)) {
        group.push_back(collective);
      } else {
        works.push_back(staged_.start(collective));
      }
    }
    if (!group.empty()) works.push_back(launch(group));
    return works;
  }

  /// NCCL hangs or gives wrong results if the ranks' arguments differ, so the host communicator
  /// compares them while NCCL runs.
  void start_comparison(const Collective& collective) {
    Collective check = collective;
    check.after = nullptr;
    check.check_only = true;
    const Work comparison = host().start(check);
    // For a new kind or size of collective, NCCL first sets up connections, and would wait forever
    // for a rank that differs. The comparison must then finish first.
    const bool is_new =
        seen_
            .emplace(collective.kind, collective.compression,
                     std::bit_width(static_cast<std::uint64_t>(collective.buffer.bytes())))
            .second;
    if (is_new || collective.kind != Collective::Kind::kAllreduce) comparison.wait();
    checks_.emplace_back(started_ + 1, comparison);
  }

  Work launch(std::span<const Collective> collectives) {
    for (const Collective& collective : collectives) {
      start_comparison(collective);
      if (is_compressed(collective)) wire_.reserve(collective);
      if (collective.order == Order::kByRank) rank_order_.reserve(collective);
    }

    queue_collected_kernels();
    const auto lock = lock_or_throw();
    if (started_ - finished_ == std::ssize(pending_))
      pending_.push_back({gpu_.make_event(), gpu_.make_event()});
    Pending& pending = pending_[started_ - finished_];
    pending.ready->record(Queue::kCompute);
    pending.ready->hold(Queue::kExchange);
    try {
      enqueue(collectives);
    } catch (...) {
      fail(std::current_exception());
      throw;
    }
    pending.done->record(Queue::kExchange);
    pending.kind = collectives.front().kind;
    return {*this, ++started_};
  }

  /// An event on the compute queue would do this under `mutex_`. A launch may block behind a stuck
  /// collective, and the watchdog could then not abort it.
  void queue_collected_kernels() { gpu_.stream(Queue::kCompute); }

  void enqueue(std::span<const Collective> collectives) {
    std::vector<Collective> group;
    for (const Collective& collective : collectives) {
      if (collective.after != nullptr) collective.after->hold(Queue::kExchange);
      if (is_compressed(collective)) continue;
      if (collective.order == Order::kByRank) {
        link_.enqueue(std::array{rank_order_.exchange(collective)}, stream_, timeout_);
        rank_order_.add_up(collective);
        continue;
      }
      if (const double early = early_divisor(collective); early != 1)
        gpu_.divide(collective.buffer, early, Queue::kExchange);
      group.push_back(collective);
    }
    // A compressed allreduce takes two groups, and the other collectives join its second one. A
    // compressed reduce-scatter runs as an allreduce, which has its result and more.
    for (const Collective& collective : collectives) {
      if (!is_compressed(collective)) continue;
      link_.enqueue(std::array{wire_.pack(collective)}, stream_, timeout_);
      group.push_back(wire_.add_up(collective));
      link_.enqueue(std::exchange(group, {}), stream_, timeout_);
      wire_.unpack(collective);
    }
    if (!group.empty()) link_.enqueue(group, stream_, timeout_);
    for (const Collective& collective : collectives) {
      if (!is_compressed(collective)) finish_average(collective);
    }
  }

  /// Dividing by a power of two before the sum keeps a float16 sum finite, and leaves the mantissas
  /// unchanged.
  double early_divisor(const Collective& collective) const {
    return sum_may_overflow(collective) ? std::bit_ceil(static_cast<unsigned>(size())) : 1;
  }

  void finish_average(const Collective& collective) {
    const double divisor = size() / early_divisor(collective);
    if (!is_reduction(collective) || collective.op != ReduceOp::kAverage || divisor == 1) return;
    const BufferView& buffer = collective.buffer;
    const bool is_whole = collective.kind == Collective::Kind::kAllreduce;
    gpu_.divide(is_whole ? buffer : buffer.slice(shards_of(collective, size())[rank()]), divisor,
                Queue::kExchange);
  }

  /// Once the watchdog runs, the caller must hold `mutex_`.
  std::string explain_stall(std::string_view action, Seconds timeout) {
    const bool is_at_next = started_ > finished_ && pending_.front().ready->reached();
    return inquiry_.explain(action, timeout, finished_ + (is_at_next ? 1 : 0));
  }

  void finish(std::int64_t ticket) override {
    try {
      for (; !checks_.empty() && checks_.front().first <= ticket; checks_.pop_front())
        checks_.front().second.wait();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      fail(std::current_exception());
    }
    queue_collected_kernels();
    const auto lock = lock_or_throw();
    if (ticket > finished_) pending_[ticket - finished_ - 1].done->hold(Queue::kCompute);
    awaited_ = std::max(awaited_, ticket);
  }

  void watch() {
    std::unique_lock lock(mutex_);
    WaitClock silence;
    while (!wake_.wait_for(lock, kWatchInterval, [&] { return closing_; }) && !failure_) {
      try {
        require_no_peer_loss();
        link_.poll();
        if (retire_finished() || finished_ == started_) silence = WaitClock();
        if (silence.read() > timeout_)
          throw CommunicationError(explain_stall(name_of(pending_.front().kind), timeout_));
      } catch (...) {
        fail(std::current_exception());
      }
    }
    if (!wake_.wait_for(lock, kLongestAbortDelay, [&] { return closing_; }) && !is_abort_prevented_)
      abort();
  }

  /// Moves the events of finished collectives to the back, for reuse. Returns whether there were
  /// any.
  bool retire_finished() {
    const auto unfinished =
        std::find_if(pending_.begin(), pending_.begin() + (started_ - finished_),
                     [](const Pending& pending) { return !pending.done->reached(); });
    const std::int64_t count = unfinished - pending_.begin();
    std::rotate(pending_.begin(), unfinished, pending_.end());
    finished_ += count;
    return count > 0;
  }

  void fail(std::exception_ptr failure) noexcept {
    if (!failure_) failure_ = std::move(failure);
    if (ends_process_ && awaited_ > finished_) end_process(what_of(failure_));
    if (!delays_aborts_) abort();
  }

  void abort() noexcept {
    is_aborted_ = true;
    const Deadline deadline(kAbortLimit,
                            "NCCL could not be aborted after a failure: " + what_of(failure_));
    link_.abort();
  }

  void stop_watching() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wake_.notify_one();
    if (watchdog_.joinable()) watchdog_.join();
  }

  Gpu& gpu_;
  cudaStream_t stream_;

  std::mutex mutex_;
  std::condition_variable wake_;
  Seconds timeout_;
  /// Holds the unfinished collectives in order, followed by spare entries.
  std::vector<Pending> pending_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  /// The compute queue has been made to wait for the collectives up to this ticket.
  std::int64_t awaited_ = 0;
  std::exception_ptr failure_;
  bool ends_process_ = false;
  bool delays_aborts_ = false;
  bool is_abort_prevented_ = false;
  bool is_aborted_ = false;
  bool closing_ = false;

  StallInquiry inquiry_;
  Link link_;
  StagedCommunicator staged_;
  Bfloat16Wire wire_;
  RankOrderSum rank_order_;
  /// Holds the argument comparisons that have not been waited for, each with its ticket.
  std::deque<std::pair<std::int64_t, Work>> checks_;
  /// Holds the kind, the compression and the log2 of the byte count of each collective so far.
  std::set<std::tuple<Collective::Kind, Compression, int>> seen_;
  std::thread watchdog_;
};

}  // namespace
}  // namespace halay::nccl

halay::Communicator* halay::halay_connect_nccl(Communicator& host, Gpu& gpu, Seconds timeout) {
  return new nccl::NcclCommunicator(host, gpu, timeout);
}
