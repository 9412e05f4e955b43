#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "collectives/named/header_codec.h"
#include "collectives/named/outcome.h"
#include "collectives/named/request_executor.h"
#include "collectives/named/request_table.h"
#include "core/base/wait_clock.h"

namespace halay::collectives {

struct NegotiatorOptions {
  /// How long an operation may wait for a live rank to submit it.
  Seconds timeout{1800};
  /// How long an operation waits before a warning is logged.
  Seconds warning{60};
  /// How long to wait for a rank that is frozen, dead or cut off.
  Seconds silence = Communicator::kDefaultTimeout;
  int default_gpu = 0;
};

/// Matches a group's operations by name and runs them, on its own thread.
///
/// In each round, all ranks exchange the headers that they have submitted since the previous round.
/// A rank starts a round as soon as it has a pending operation, so there is no cycle time as in
/// Horovod. An idle rank starts a round each second, so that its peers can tell a busy rank from a
/// lost one. Operations are never fused, since fusion would depend on timing and so change the
/// order of sums.
class Negotiator {
 public:
  /// `ranks` holds each rank's name for messages. Any thread may call the other methods.
  Negotiator(std::unique_ptr<Communicator> group, std::vector<std::string> ranks,
             const NegotiatorOptions& options);
  Negotiator(const Negotiator&) = delete;
  Negotiator& operator=(const Negotiator&) = delete;
  /// Leaves the group, and waits until all ranks have left.
  ~Negotiator();

  /// Submits an operation, a join or a leave. Throws InputError if a pending request has the same
  /// name. A leave completes when all ranks have left, and may be submitted again.
  std::shared_future<Outcome> submit(Request request);

  /// Returns whether all ranks have left, so that the destructor would not wait.
  bool has_ended();

  Gpu& gpu(int number) { return executor_.gpu(number); }
  void prefer_gpu(int number) { executor_.prefer_gpu(number); }

 private:
  struct Waiting {
    Request request;
    std::promise<Outcome> outcome;
    /// This clock allows long gaps, since it is read only once a round, and a round may wait for an
    /// idle rank and run operations.
    WaitClock clock{Seconds(10)};
    bool announced = false;
    bool warned = false;
  };
  using Key = std::pair<RequestHeader::Type, std::string>;

  void run_rounds();
  std::vector<RequestHeader> collect_headers(Seconds pause);
  /// Returns a kGiveUp header for each operation that has timed out, and warns about slow ones. The
  /// caller must hold `mutex_`.
  std::vector<RequestHeader> give_up_on_overdue();
  /// Exchanges this round's headers. Returns whether any rank sent one.
  bool exchange(const std::vector<RequestHeader>& headers);
  void execute_decision(const RequestTable::Decision& decision);
  /// Completes the request's future. Does nothing if this rank has announced no such request.
  void finish(const Key& key, Outcome outcome);

  std::unique_ptr<Communicator> group_;
  NegotiatorOptions options_;
  RequestTable table_;
  RequestExecutor executor_;
  HeaderCodec codec_;
  Stopwatch since_overdue_check_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<Key, Waiting> waiting_;
  std::vector<Key> unannounced_;
  /// Once this is set, new requests fail with it as their message.
  std::optional<std::string> refusal_;
  std::shared_future<Outcome> leave_;
  std::thread thread_;
};

}  // namespace halay::collectives
