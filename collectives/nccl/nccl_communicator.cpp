#include <algorithm>
#include <bit>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "collectives/device/gpu_communicator.h"
#include "collectives/nccl/nccl_link.h"
#include "collectives/nccl/stall_inquiry.h"
#include "core/base/deadline.h"
#include "core/base/text.h"
#include "core/base/wait_clock.h"
#include "core/comm/collective_traits.h"
#include "core/comm/staged_communicator.h"

namespace halay::nccl {
namespace {

constexpr Seconds kWatchInterval{0.05};
constexpr Seconds kAbortLimit{30};

std::string what_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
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

  void set_timeout(Seconds timeout) override {
    DeviceCommunicator::set_timeout(timeout);
    const std::lock_guard lock(mutex_);
    timeout_ = timeout;
  }

  void abandon() noexcept override {
    DeviceCommunicator::abandon();
    const std::lock_guard lock(mutex_);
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
    if (!Link::can_run(collective)) return staged_.start(collective);
    // NCCL hangs or gives wrong results if the ranks' arguments differ, so the host communicator
    // compares them while NCCL runs.
    Collective check = collective;
    check.after = nullptr;
    check.check_only = true;
    const Work comparison = host().start(check);
    // For a new kind or size of collective, NCCL first sets up connections, and would wait forever
    // for a rank that differs. The comparison must then finish first.
    const bool is_new =
        seen_
            .emplace(collective.kind,
                     std::bit_width(static_cast<std::uint64_t>(collective.buffer.bytes())))
            .second;
    if (is_new || collective.kind != Collective::Kind::kAllreduce) comparison.wait();
    checks_.push_back(comparison);

    const auto lock = lock_or_throw();
    if (started_ - finished_ == std::ssize(pending_))
      pending_.push_back({gpu_.make_event(), gpu_.make_event()});
    Pending& pending = pending_[started_ - finished_];
    pending.ready->record(Queue::kCompute);
    pending.ready->hold(Queue::kExchange);
    if (collective.after != nullptr) collective.after->hold(Queue::kExchange);
    try {
      enqueue(collective);
    } catch (...) {
      fail(std::current_exception());
      throw;
    }
    pending.done->record(Queue::kExchange);
    pending.kind = collective.kind;
    return {*this, ++started_};
  }

  void enqueue(const Collective& collective) {
    const BufferView& buffer = collective.buffer;
    // Dividing by a power of two before the sum keeps a float16 sum finite, and leaves the
    // mantissas unchanged.
    const double early =
        sum_may_overflow(collective) ? std::bit_ceil(static_cast<unsigned>(size())) : 1;
    if (early != 1) gpu_.divide(buffer, early, Queue::kExchange);
    link_.enqueue(collective, stream_, timeout_);
    if (!is_reduction(collective) || collective.op != ReduceOp::kAverage || early == size()) return;
    const bool is_whole = collective.kind == Collective::Kind::kAllreduce;
    gpu_.divide(is_whole ? buffer : buffer.slice(shards_of(collective, size())[rank()]),
                size() / early, Queue::kExchange);
  }

  /// Once the watchdog runs, the caller must hold `mutex_`.
  std::string explain_stall(std::string_view action, Seconds timeout) {
    const bool is_at_next = started_ > finished_ && pending_.front().ready->reached();
    return inquiry_.explain(action, timeout, finished_ + (is_at_next ? 1 : 0));
  }

  void finish(std::int64_t ticket) override {
    try {
      for (; checked_ < ticket; ++checked_, checks_.erase(checks_.begin())) checks_.front().wait();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      fail(std::current_exception());
    }
    const auto lock = lock_or_throw();
    if (ticket > finished_) pending_[ticket - finished_ - 1].done->hold(Queue::kCompute);
  }

  void watch() {
    std::unique_lock lock(mutex_);
    WaitClock silence;
    while (!wake_.wait_for(lock, kWatchInterval, [&] { return closing_; }) && !failure_) {
      try {
        link_.poll();
        if (retire_finished() || finished_ == started_) silence = WaitClock();
        if (silence.read() > timeout_)
          throw CommunicationError(explain_stall(name_of(pending_.front().kind), timeout_));
      } catch (...) {
        fail(std::current_exception());
      }
    }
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
  std::exception_ptr failure_;
  bool closing_ = false;

  StallInquiry inquiry_;
  Link link_;
  StagedCommunicator staged_;
  /// Holds the argument comparisons of the collectives after ticket `checked_`.
  std::vector<Work> checks_;
  std::int64_t checked_ = 0;
  /// Holds the kind and the log2 of the byte count of each collective so far.
  std::set<std::pair<Collective::Kind, int>> seen_;
  std::thread watchdog_;
};

}  // namespace
}  // namespace halay::nccl

halay::Communicator* halay::halay_connect_nccl(Communicator& host, Gpu& gpu, Seconds timeout) {
  return new nccl::NcclCommunicator(host, gpu, timeout);
}
