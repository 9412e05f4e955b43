#include "collectives/named/negotiator.h"

#include <numeric>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

using Type = RequestHeader::Type;

constexpr Seconds kHeartbeat{1};
/// Without this pause, ranks that wait for different operations would spin.
constexpr Seconds kPauseAfterEmptyRound{1e-3};
constexpr Seconds kOverdueInterval{0.1};

/// Gathers every rank's message with an allreduce in which only one rank gives each byte. An
/// allreduce can use recursive doubling or the hierarchy, whereas an allgather takes one hop for
/// each rank.
std::vector<std::string> gather_messages(Communicator& group, const std::string& own) {
  const std::vector<std::int64_t> lengths = group.gather_sizes({std::ssize(own)});
  std::vector<std::int64_t> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  std::string all(starts.back(), '\0');
  all.replace(starts[group.rank()], own.size(), own);
  if (!all.empty()) group.allreduce(view_of(all));
  std::vector<std::string> messages(lengths.size());
  for (std::size_t rank = 0; rank < lengths.size(); ++rank)
    messages[rank] = all.substr(starts[rank], lengths[rank]);
  return messages;
}

}  // namespace

Negotiator::Negotiator(std::unique_ptr<Communicator> group, std::vector<std::string> ranks,
                       const NegotiatorOptions& options)
    : group_(std::move(group)),
      options_(options),
      table_(std::move(ranks)),
      executor_(*group_, options.default_gpu, options.silence) {
  group_->set_timeout(options.silence);
  thread_ = std::thread([this] { run_rounds(); });
}

Negotiator::~Negotiator() {
  submit({.header = {.type = Type::kLeave}});
  thread_.join();
}

std::shared_future<Outcome> Negotiator::submit(Request request) {
  std::promise<Outcome> outcome;
  std::shared_future<Outcome> future = outcome.get_future();
  Key key{request.header.type, request.header.name};
  {
    const std::lock_guard lock(mutex_);
    if (key.first == Type::kLeave && leave_.valid()) return leave_;
    if (refusal_) {
      outcome.set_value({.failure = *refusal_});
      return future;
    }
    if (waiting_.contains(key)) {
      throw InputError(
          fmt::format("the name '{}' belongs to an operation that has not ended", key.second));
    }
    if (key.first == Type::kLeave) {
      refusal_ = "this rank has shut down";
      leave_ = future;
    }
    waiting_[key] = {std::move(request), std::move(outcome)};
    unannounced_.push_back(std::move(key));
  }
  wake_.notify_one();
  return future;
}

bool Negotiator::has_ended() {
  const std::lock_guard lock(mutex_);
  return leave_.valid() && waiting_.empty();
}

void Negotiator::run_rounds() {
  std::string failure;
  try {
    for (Seconds pause{}; !table_.all_have_left();) {
      pause = exchange(collect_headers(pause)) ? Seconds() : kPauseAfterEmptyRound;
      const RequestTable::Round round = table_.decide();
      for (const RequestTable::Decision& decision : round.decisions) execute_decision(decision);
      if (round.last_to_join >= 0)
        finish({Type::kJoin, ""},
               {.failure = round.join_failure, .last_to_join = round.last_to_join});
    }
    executor_.close();
  } catch (const std::exception& error) {
    failure = error.what();
    log::error(failure);
    group_->abandon();
  }
  const std::lock_guard lock(mutex_);
  if (!failure.empty()) refusal_ = failure;
  for (auto& [key, waiting] : waiting_) waiting.outcome.set_value({.failure = failure});
  waiting_.clear();
}

std::vector<RequestHeader> Negotiator::collect_headers(Seconds pause) {
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) pause = std::min(kHeartbeat, options_.silence / 4);
  if (pause > Seconds()) wake_.wait_for(lock, pause, [&] { return !unannounced_.empty(); });

  std::vector<RequestHeader> headers;
  if (since_overdue_check_.elapsed() > kOverdueInterval) headers = give_up_on_overdue();
  for (const Key& key : std::exchange(unannounced_, {})) {
    Waiting& waiting = waiting_.at(key);
    waiting.announced = true;
    headers.push_back(waiting.request.header);
  }
  return headers;
}

std::vector<RequestHeader> Negotiator::give_up_on_overdue() {
  std::vector<RequestHeader> headers;
  for (auto& [key, waiting] : waiting_) {
    if (key.first != Type::kOperation || !waiting.announced) continue;
    const auto message_after = [&, &name = key.second](Seconds time) {
      return fmt::format("after {:g} s, {}", time.count(), table_.describe_stall(name));
    };
    const Seconds waited = waiting.clock.read();
    if (waited > options_.timeout) {
      headers.push_back({Type::kGiveUp, key.second, message_after(options_.timeout)});
    } else if (waited > options_.warning && !std::exchange(waiting.warned, true) &&
               table_.first_to_wait(key.second) == group_->rank()) {
      log::alert(message_after(options_.warning) + "; still waiting");
    }
  }
  since_overdue_check_.restart();
  return headers;
}

bool Negotiator::exchange(const std::vector<RequestHeader>& headers) {
  const std::vector<std::string> messages = gather_messages(*group_, codec_.encode(headers));
  bool any = false;
  std::vector<SharedHeader> decoded;
  for (int rank = 0; rank < group_->size(); ++rank) {
    // Ranks usually send the same message, so a repeat is not decoded again.
    if (rank == 0 || messages[rank] != messages[rank - 1]) decoded = codec_.decode(messages[rank]);
    for (const SharedHeader& header : decoded) table_.enter(rank, header);
    any = any || !decoded.empty();
  }
  return any;
}

void Negotiator::execute_decision(const RequestTable::Decision& decision) {
  const Key key{Type::kOperation, decision.name};
  const Request* own = nullptr;
  if (decision.headers[group_->rank()]) {
    const std::lock_guard lock(mutex_);
    own = &waiting_.at(key).request;
  }
  Outcome outcome{.failure = decision.failure, .matched_nanoseconds = trace::now()};
  if (decision.failure.empty()) outcome.results = executor_.execute(decision.headers, own);
  if (own != nullptr) finish(key, std::move(outcome));
}

void Negotiator::finish(const Key& key, Outcome outcome) {
  std::unique_lock lock(mutex_);
  const auto found = waiting_.find(key);
  if (found == waiting_.end() || !found->second.announced) return;
  std::promise<Outcome> promise = std::move(found->second.outcome);
  waiting_.erase(found);
  lock.unlock();
  outcome.ended_nanoseconds = trace::now();
  promise.set_value(std::move(outcome));
}

}  // namespace halay::collectives
