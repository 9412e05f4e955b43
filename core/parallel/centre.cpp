#include "core/parallel/centre.h"

#include <algorithm>

#include "core/base/back_off.h"
#include "core/base/log.h"
#include "core/base/peer_loss.h"
#include "core/base/text.h"
#include "core/base/wait_clock.h"
#include "core/comm/device_communicator.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// The second thread sleeps for between these times whenever nothing moves.
constexpr Seconds kShortestSleep{50e-6};
constexpr Seconds kLongestSleep{500e-6};
constexpr Seconds kLatestWarning{60};

std::unique_ptr<Messages> open_messages(Communicator& group) {
  if (group.size() == 1) return nullptr;
  auto* const messaging = dynamic_cast<MessagingGroup*>(&host_group(group));
  std::unique_ptr<Messages> messages =
      messaging != nullptr && group.allows_threads() ? messaging->open_messages() : nullptr;
  if (!messages)
    throw_on_every_rank(InputError("asynchronous training needs MPI with MPI_THREAD_MULTIPLE"));
  return messages;
}

/// Returns what a window's change is multiplied by.
float factor_of(SyncOptions::Method method, std::int64_t staleness, std::int64_t steps) {
  if (method == SyncOptions::Method::kDynSgd) return 1 / static_cast<float>(staleness + 1);
  return method == SyncOptions::Method::kAdag ? 1 / static_cast<float>(steps) : 1;
}

std::span<float> part_of(std::vector<float>& values, Range range) {
  return std::span(values).subspan(range.begin, range.size());
}

}  // namespace

Centre::Centre(Communicator& group, const SyncOptions& options, std::int64_t elements,
               std::int64_t trained)
    : group_(group),
      options_(options),
      trained_(trained),
      messages_(open_messages(group)),
      shard_(messages_.get()) {
  if (options_.max_staleness < 0)
    options_.max_staleness = SyncOptions::kUsualStalenessPerRank * group.size();
  if (options_.max_staleness + 1 < group.size()) {
    log::warning(fmt::format("a staleness of at most {} gives work to only {} of the {} ranks",
                             options_.max_staleness, options_.max_staleness + 1, group.size()));
  }
  run_together(group, [&] {
    pulled_.resize(elements);
    exchanged_.resize(elements);
  });
  if (!messages_) return;
  timeout_ = dynamic_cast<MessagingGroup&>(host_group(group)).timeout();
  thread_ = std::thread([this] { serve_in_background(); });
}

Centre::~Centre() {
  {
    const Lock lock(mutex_);
    closing_ = true;
    if (messages_ && is_in_round_) messages_->cancel();
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Range Centre::begin_round(Range steps, WantsPause wants_pause) {
  const Lock lock(mutex_);
  const Range own = shard_of(group_.rank());
  shard_.reset(part_of(pulled_, own), own.overlap({0, trained_}).size());
  const CommitOrder order(steps, options_.every, group_.size(), options_.max_staleness);
  if (group_.rank() == 0)
    dispatcher_.emplace(order, steps.begin, group_.size(), std::bind_front(&Centre::send, this));
  wants_pause_ = std::move(wants_pause);
  over_.reset();
  peers_.assign(group_.size(), {});
  ++round_;
  is_in_round_ = true;
  wake_.notify_one();
  return order.window_of(group_.rank());
}

Centre::News Centre::commit(std::vector<StepResult> results,
                            const std::function<void(Range)>& on_window) {
  const std::int64_t steps = std::ssize(results);
  if (steps == 0) exchanged_ = pulled_;
  std::transform(exchanged_.begin(), exchanged_.begin() + trained_, pulled_.begin(),
                 exchanged_.begin(), std::minus());

  Lock lock(mutex_);
  if (steps == 0 || wants_pause_()) send(0, {{.kind = Kind::kClose}});
  send(0, {{.kind = Kind::kRequest}, std::move(results)});
  await([&] { return turn_.has_value(); });
  CentreMessage message = *std::exchange(turn_, std::nullopt);
  const CommitOrder::Turn& turn = message.fields.turn;
  CentreShard::Commit commit{turn.number};
  if (steps > 0) {
    commit.factor = factor_of(options_.method, turn.staleness, steps);
    commit.blend = 1 / static_cast<float>(turn.staleness + 1);
  }
  on_window(turn.next_window);
  push_and_pull(commit);
  pulled_.swap(exchanged_);
  return {turn.next_window, std::move(message.results)};
}

void Centre::push_and_pull(const CentreShard::Commit& commit) {
  struct Transfer {
    int rank;
    std::span<std::byte> bytes;
    Messages::Ticket ticket;
    bool is_pull = false;
  };
  std::list<Transfer> transfers;
  // Each rank starts with its next neighbour, so that no shard is everyone's first.
  for (int offset = 1; offset < group_.size(); ++offset) {
    const int rank = (group_.rank() + offset) % group_.size();
    const auto bytes = std::as_writable_bytes(part_of(exchanged_, shard_of(rank)));
    send(rank, {{.kind = Kind::kPush, .commit = commit}});
    transfers.push_back(
        {rank, bytes, messages_->start_send(rank, CentreShard::push_number(commit), bytes)});
  }
  shard_.add_own(part_of(exchanged_, shard_of(group_.rank())), commit);
  await([&] {
    transfers.remove_if([&](Transfer& transfer) {
      if (!messages_->finished(transfer.ticket)) return false;
      has_seen_progress_ = true;
      if (std::exchange(transfer.is_pull, true)) return true;
      transfer.ticket =
          messages_->start_receive(transfer.rank, CentreShard::pull_number(commit), transfer.bytes);
      return false;
    });
    return transfers.empty() && shard_.applied() >= commit.number;
  });
}

Centre::News Centre::end_round() {
  Lock lock(mutex_);
  await([&] { return over_ && shard_.applied() == over_->fields.turn.number && shard_.is_idle(); });
  is_in_round_ = false;
  std::ranges::copy(shard_.values(), part_of(exchanged_, shard_of(group_.rank())).begin());
  News news{.results = std::move(over_->results)};
  lock.unlock();
  group_.allgather(view_of(exchanged_));
  pulled_.swap(exchanged_);
  return news;
}

void Centre::send(int rank, CentreMessage message) {
  message.fields.round = round_;
  if (rank != group_.rank()) return messages_->send_header(rank, message.encoded());
  inbox_.emplace_back(rank, std::move(message));
}

void Centre::handle(int sender, CentreMessage message) {
  const CentreMessage::Fields& fields = message.fields;
  switch (fields.kind) {
    case Kind::kRequest:
      return dispatcher_->on_request(sender, std::move(message.results));
    case Kind::kClose:
      return dispatcher_->on_close();
    case Kind::kTurn:
      turn_ = std::move(message);
      return;
    case Kind::kOver:
      over_ = std::move(message);
      return;
    case Kind::kPush:
      return shard_.expect(sender, fields.commit);
    case Kind::kQuestion:
      return send(sender, {{.kind = Kind::kAnswer, .steps = steps_, .is_waiting = is_waiting_}});
    case Kind::kAnswer:
      has_seen_progress_ = has_seen_progress_ || fields.steps != peers_[sender].steps;
      peers_[sender] = {std::nullopt, fields.is_waiting, fields.steps};
  }
}

bool Centre::advance() {
  while (const auto header = messages_ ? messages_->receive_header() : std::nullopt)
    inbox_.emplace_back(header->first, CentreMessage::decode(header->second));
  bool moved = false;
  for (; !inbox_.empty(); moved = true) {
    auto [sender, message] = std::move(inbox_.front());
    inbox_.pop_front();
    // A request to close, a question or an answer may come after its round has ended.
    if (message.fields.round == round_) handle(sender, std::move(message));
  }
  const bool has_applied = shard_.advance();
  has_seen_progress_ = has_seen_progress_ || has_applied;
  return moved || has_applied;
}

void Centre::await(const std::function<bool()>& is_done) {
  const Seconds warning = std::min(timeout_ / 2, kLatestWarning);
  is_waiting_ = true;
  bool has_closed = false;
  bool has_warned = false;
  Seconds asked_at{};
  for (WaitClock silence; !is_done();) {
    if (failure_) std::rethrow_exception(failure_);
    const bool moved = advance();
    if (std::exchange(has_seen_progress_, false)) {
      silence = WaitClock();
      asked_at = {};
    }
    if (moved) continue;
    require_no_peer_loss();
    if (!has_closed && (has_closed = wants_pause_())) send(0, {{.kind = Kind::kClose}});
    const Seconds now = silence.read();
    if (now > timeout_) throw CommunicationError(describe_stall(timeout_));
    if (now > warning && !std::exchange(has_warned, true))
      log::warning(describe_stall(warning) + "; still waiting");
    if (now - asked_at > warning / 4) {
      asked_at = now;
      ask_all();
    }
    back_off(now);
  }
  is_waiting_ = false;
}

void Centre::ask_all() {
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (peers_[rank].asked) continue;
    peers_[rank].asked.emplace();
    send(rank, {{.kind = Kind::kQuestion}});
  }
}

std::string Centre::describe_stall(Seconds time) const {
  auto peer = std::ranges::find_if(
      peers_, [&](const Peer& each) { return each.asked && each.asked->elapsed() > time / 4; });
  std::string_view cause = "it is frozen, dead or cut off";
  if (peer == peers_.end()) {
    peer = std::ranges::find(peers_, false, &Peer::is_waiting);
    cause = "it is running, but has not finished a step";
  }
  if (peer == peers_.end())
    return fmt::format("no answer for {:g} s during a commit: no data comes", time.count());
  const auto rank = static_cast<int>(peer - peers_.begin());
  return fmt::format("no answer from rank {} on {} for {:g} s during a commit: {}", rank,
                     group_.host_of(rank), time.count(), cause);
}

void Centre::serve_in_background() {
  Lock lock(mutex_);
  for (Seconds sleep = kShortestSleep; !closing_; wake_.wait_for(lock, sleep)) {
    wake_.wait(lock, [&] { return closing_ || (is_in_round_ && !failure_); });
    if (closing_) return;
    try {
      require_no_peer_loss();
      sleep = advance() || !shard_.is_idle() ? kShortestSleep : std::min(2 * sleep, kLongestSleep);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }
}

}  // namespace halay
