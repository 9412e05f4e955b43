#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "collectives/named/header_codec.h"
#include "collectives/named/request_executor.h"
#include "collectives/named/request_table.h"
#include "core/base/wait_clock.h"

namespace halay::collectives {

struct NegotiatorOptions {
  /// How long an operation may wait for a living rank to submit it.
  Seconds timeout{1800};
  /// When to warn of that.
  Seconds warning{60};
  /// How long a rank may be frozen, dead or cut off.
  Seconds silence = Communicator::kDefaultTimeout;
  int default_gpu = 0;
};

struct Outcome {
  /// Empty for success.
  std::string failure;
  /// One for each extent.
  std::vector<Received> received;
  /// Of a join.
  int last_to_join = -1;
  /// On the clock of `trace::now`.
  std::int64_t matched_nanoseconds = 0;
  std::int64_t ended_nanoseconds = 0;
};

/// Matches a group's operations by name and runs them, on a thread of its own.
///
/// In a round, all ranks exchange what they have submitted since the last. A rank enters one as
/// soon as it waits for anything, so there is no cycle time; an idle rank enters one each second,
/// which tells a rank that is busy from one that is lost. Operations are never fused, since that
/// would depend on timing and so change the order of sums.
class Negotiator {
 public:
  /// `ranks` names each for messages. Any thread may call the other functions.
  Negotiator(std::unique_ptr<Communicator> group, std::vector<std::string> ranks,
             const NegotiatorOptions& options);
  Negotiator(const Negotiator&) = delete;
  Negotiator& operator=(const Negotiator&) = delete;
  /// Leaves, and waits until all ranks have.
  ~Negotiator();

  /// Takes an operation, a join or a leave. Throws InputError if its name is still in use. A leave
  /// ends when all ranks have left.
  std::shared_future<Outcome> submit(Request request);

  Gpu& gpu(int number) { return executor_.gpu(number); }
  void prefer_gpu(int number) { executor_.prefer_gpu(number); }

 private:
  struct Waiting {
    Request request;
    std::promise<Outcome> outcome;
    /// It is read once a round, and a round may wait for an idle rank and run operations.
    WaitClock clock{Seconds(10)};
    bool announced = false;
    bool warned = false;
  };
  using Key = std::pair<RequestHeader::Type, std::string>;

  void run_rounds();
  std::vector<RequestHeader> collect_headers(Seconds pause);
  /// Needs `mutex_`. It also warns of those that are slow.
  std::vector<RequestHeader> give_up_on_overdue();
  /// Returns whether any rank had anything to say.
  bool exchange(const std::vector<RequestHeader>& headers);
  void execute_decision(const RequestTable::Decision& decision);
  /// Does nothing if this rank is not waiting for it.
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
  /// Once set, why nothing more is taken.
  std::optional<std::string> refusal_;
  std::thread thread_;
};

}  // namespace halay::collectives
