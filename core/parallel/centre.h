#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "core/parallel/dispatcher.h"
#include "halay/comm/communicator.h"
#include "halay/parallel/sync_options.h"

namespace halay {

/// The weights that asynchronous ranks commit their changes to. Each rank holds one shard, and
/// serves it on a second thread while it computes.
///
/// A round is the steps between two pauses of training. Rank 0 deals them out and numbers the
/// commits, in messages of a few bytes a step. All shards apply the commits in that order, so a
/// pull is the centre after one commit, and the records are enough to replay a run.
class Centre {
 public:
  /// What a rank learns from a commit, or from the end of a round.
  struct News {
    /// The rank's next steps. This is empty if it has no more in this round.
    Range window;
    /// The next steps in order that are part of `pulled`, from any rank.
    std::vector<StepResult> results;
  };

  /// Tells whether this rank wants the round to end early. It is polled while the rank waits.
  using WantsPause = std::function<bool()>;

  /// The centre has `elements`, of which the first `trained` are weights and the others batch
  /// norm's statistics. The group outlives it. Collective.
  Centre(Communicator& group, const SyncOptions& options, std::int64_t elements,
         std::int64_t trained);
  Centre(const Centre&) = delete;
  Centre& operator=(const Centre&) = delete;
  ~Centre();

  /// Returns the centre as this rank has last pulled it. It is whole even after a failure.
  std::span<float> pulled() { return pulled_; }
  /// The caller puts its weights here before a commit.
  std::span<float> own() { return exchanged_; }

  /// Makes `pulled` the centre, and returns this rank's first window. All ranks must call it with
  /// the same values, but it does not wait for them.
  Range begin_round(Range steps, WantsPause wants_pause);

  /// Tells waiting ranks that this one still makes progress.
  void count_step() { ++steps_; }

  /// Adds this rank's change to the centre, and pulls the centre. `on_window` gets the next window
  /// before the weights travel. Without `results`, the window has failed: nothing is added, and the
  /// round ends.
  News commit(std::vector<StepResult> results, const std::function<void(Range)>& on_window);

  /// Waits for all ranks' last commits, and pulls the centre. Collective.
  News end_round();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Kind = CentreMessage::Kind;

  /// What a rank has last said about itself.
  struct Peer {
    /// This runs while a question has no answer.
    std::optional<Stopwatch> asked;
    bool is_waiting = true;
    std::int64_t steps = 0;
  };

  Range shard_of(int rank) const { return share_of(std::ssize(pulled_), group_.size(), rank); }
  void serve_in_background();

  // The caller of these functions must hold `mutex_`.
  void send(int rank, CentreMessage message);
  void handle(int sender, CentreMessage message);
  bool advance();
  void push_and_pull(const CentreShard::Commit& commit);
  /// Serves the other ranks until `is_done`. Throws CommunicationError if no rank has taken a step
  /// for the group's timeout.
  void await(const std::function<bool()>& is_done);
  void ask_all();
  /// A rank is silent if it has left a question unanswered for a part of `time`.
  std::string describe_stall(Seconds time) const;

  Communicator& group_;
  SyncOptions options_;
  std::int64_t trained_;
  Seconds timeout_ = Communicator::kDefaultTimeout;
  std::unique_ptr<Messages> messages_;
  std::vector<float> pulled_;
  /// This holds a commit, and then the answers to it.
  std::vector<float> exchanged_;
  std::atomic<std::int64_t> steps_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  CentreShard shard_;
  std::optional<Dispatcher> dispatcher_;
  /// The messages that have not been handled, each with its sender.
  std::deque<std::pair<int, CentreMessage>> inbox_;
  std::int64_t round_ = 0;
  bool is_in_round_ = false;
  WantsPause wants_pause_;
  std::optional<CentreMessage> turn_;
  std::optional<CentreMessage> over_;
  std::vector<Peer> peers_;
  bool is_waiting_ = false;
  bool has_seen_progress_ = false;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace halay
