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

/// The same on all ranks.
struct EngineOptions {
  /// The largest message. Open MPI sends up to 64 KiB over TCP without a handshake, which would
  /// queue behind the data; and the kernel then moves it while the rank computes.
  std::int64_t segment_bytes = std::int64_t{60} << 10;
  /// Without it, collectives advance only inside `start` and `wait`.
  bool background_thread = true;
  bool shared_memory = true;
  /// A peer on another core answers sooner than the kernel returns from a yield.
  int polls_before_pausing = 128;
  Seconds timeout = Communicator::kDefaultTimeout;
  Algorithm algorithm = Algorithm::kAuto;
};

/// A communicator for host memory, which runs our own schedules on a transport.
///
/// MPI moves data only while a thread is inside it. A caller that waits does that work itself.
/// While the caller computes, a background thread does; since the two may share one core, that
/// thread naps whenever it finds nothing to do, and while nothing is queued wakes only to answer
/// roll calls.
class Engine final : public Communicator {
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
  std::unique_ptr<Communicator> split(int color, int key) override;
  void set_timeout(Seconds timeout) override;
  bool set_excused(bool excused) override { return excused_.exchange(excused); }
  void set_algorithm(Algorithm algorithm) override;
  void abandon() noexcept override;

 private:
  struct Entry {
    Collective collective;
    Algorithm algorithm;
  };

  /// Gives nothing unless it works on all hosts, and null to a rank that has its host to itself.
  std::optional<std::shared_ptr<std::byte>> open_window(std::int64_t bytes_each,
                                                        std::string_view otherwise);
  void finish(std::int64_t ticket) override;
  void run_in_background();

  // These need `mutex_`.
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
  /// The collective under way has left the queue, which may move its entries.
  std::optional<Entry> head_;
  std::vector<Entry> queue_;
  std::size_t next_ = 0;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  /// By ticket, until they are waited for.
  std::map<std::int64_t, std::string> mismatches_;
  std::exception_ptr failure_;
  bool asleep_ = false;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace halay::collectives
