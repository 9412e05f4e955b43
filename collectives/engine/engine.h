#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "collectives/engine/runner.h"
#include "collectives/engine/stall_probe.h"
#include "halay/comm/communicator.h"

namespace halay::collectives {

/// While its rank computes, the background thread sleeps for between these times whenever nothing
/// moves. Each wake-up takes a few microseconds from the compute thread.
inline constexpr Seconds kShortestPollInterval{100e-6};
inline constexpr Seconds kLongestPollInterval{1e-3};

/// All ranks must use the same options.
struct EngineOptions {
  /// The size of the largest message. Over TCP, Open MPI sends up to 64 KiB eagerly, and the kernel
  /// then moves the data while the rank computes. A larger message needs a rendezvous, which would
  /// queue behind earlier data.
  std::int64_t segment_bytes = std::int64_t{60} << 10;
  /// Without the background thread, collectives advance only inside `start` and `wait`.
  bool background_thread = true;
  bool shared_memory = true;
  /// A waiting rank polls this often before it yields, since a peer on another core answers faster
  /// than a yield returns.
  int polls_before_pausing = 128;
  Seconds timeout = Communicator::kDefaultTimeout;
  Algorithm algorithm = Algorithm::kAuto;
};

/// A communicator for host memory that runs halay's own schedules on a transport.
///
/// MPI moves data only while a thread is inside an MPI call. A caller that waits drives that
/// progress itself, and a background thread drives it while the caller computes. The two may share
/// one core, so the background thread sleeps briefly whenever nothing moves. While the queue is
/// empty, it wakes only to answer stall probes.
class Engine final : public Communicator, public MessagingGroup {
 public:
  /// Collective.
  explicit Engine(std::unique_ptr<Transport> transport, EngineOptions options = {});
  ~Engine() override;

  int rank() const override { return runner_.topology().rank; }
  int size() const override { return runner_.topology().all.size(); }
  std::string host_of(int rank) const override { return transport_->host_of(rank); }
  bool shares_memory() const { return runner_.topology().shares_memory; }
  bool allows_threads() const override { return options_.background_thread; }

  Work start(const Collective& collective) override;
  void run(const Collective& collective) override;
  Buffer allocate(std::int64_t elements, DataType type) override;
  std::vector<Range> allreduce_shards(std::int64_t elements, std::int32_t granule) const override {
    return collectives::allreduce_shards(elements, granule, runner_.topology(), options_.algorithm);
  }
  std::unique_ptr<Communicator> split(int color, int key) override;
  /// Returns a group of `members`, ranked in that order. Only they call it.
  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members);
  std::unique_ptr<Messages> open_messages() override {
    return transport_->open_messages(options_.timeout);
  }
  Seconds timeout() const override { return options_.timeout; }
  void set_timeout(Seconds timeout) override;
  bool set_excused(bool excused) override { return excused_.exchange(excused); }
  void set_algorithm(Algorithm algorithm) override;
  void abandon() noexcept override;

 private:
  struct Entry {
    Collective collective;
    Algorithm algorithm;
  };

  /// Opens a shared window on every host. Returns nullopt on all ranks if that fails on any host,
  /// and a null pointer to a rank that is alone on its host. `otherwise` describes the fallback in
  /// the warning.
  std::optional<std::shared_ptr<std::byte>> open_window(std::int64_t bytes_each,
                                                        std::string_view otherwise);
  void finish(std::int64_t ticket) override;
  void run_in_background();

  // The caller of these functions must hold `mutex_`.
  bool idle() const { return finished_ == started_ || failure_; }
  ProbeMessage own_state() const { return {.excused = excused_, .started = started_}; }
  std::int64_t enqueue(const Collective& collective);
  void await(std::int64_t ticket);
  bool advance() noexcept;
  bool advance_head();
  void fail(std::exception_ptr failure) noexcept;

  std::unique_ptr<Transport> transport_;
  EngineOptions options_;
  Runner runner_;
  StallProbe stall_probe_;
  std::atomic<bool> excused_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  /// The running collective. It is kept outside `queue_`, whose entries may move.
  std::optional<Entry> head_;
  std::vector<Entry> queue_;
  std::size_t next_ = 0;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  /// Maps the ticket of a mismatched collective to its error message, until the caller waits for
  /// it.
  std::map<std::int64_t, std::string> mismatches_;
  std::exception_ptr failure_;
  bool asleep_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace halay::collectives
