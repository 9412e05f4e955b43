#include "collectives/engine/engine.h"

#include <algorithm>

#include "collectives/schedule/algorithms.h"
#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {
namespace {

using Kind = Collective::Kind;

// Each wake-up takes a few microseconds from the compute thread.
constexpr Seconds kShortestNap{100e-6};
constexpr Seconds kLongestNap{1e-3};

// Training repeats a few sizes for ever; other callers must not grow the cache without end.
constexpr std::size_t kCachedPipelines = 256;

Schedule schedule_for(const Collective& collective, Seat seat) {
  const std::int64_t elements = collective.buffer.elements;
  switch (collective.kind) {
    case Kind::kAllreduce:
      return ring_allreduce(seat, elements);
    case Kind::kReduceScatter:
      return ring_reduce_scatter(seat, elements);
    case Kind::kAllgather:
      return ring_allgather(seat, elements);
    case Kind::kBroadcast:
      return ring_broadcast(seat, elements, collective.root);
    case Kind::kBarrier:
      break;
  }
  return dissemination_barrier(seat);
}

}  // namespace

Engine::Engine(std::unique_ptr<Transport> transport, EngineOptions options)
    : transport_(std::move(transport)),
      options_(options),
      executor_(*transport_, options.segment_bytes) {
  if (options.background_thread && transport_->size() > 1) {
    thread_ = std::thread([this] { run_in_background(); });
  }
}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    if (!idle()) transport_->cancel();
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Work Engine::start(const Collective& collective) {
  if (collective.buffer.memory != Memory::kHost) {
    throw InputError("this communicator takes host memory only");
  }
  check_arguments(collective);

  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  queue_.push_back(collective);
  if (collective.kind == Kind::kBarrier) queue_.back().buffer = {&barrier_token_, 1};
  advance();
  if (asleep_ && !idle()) wake_.notify_one();
  return {*this, ++started_};
}

void Engine::set_timeout(Seconds timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
}

void Engine::abandon() noexcept {
  const std::lock_guard lock(mutex_);
  if (idle()) return;
  fail(std::make_exception_ptr(CommunicationError("an unfinished collective was abandoned")));
}

void Engine::finish(std::int64_t ticket) {
  // Holding the lock throughout parks the background thread at no cost.
  const std::lock_guard lock(mutex_);
  Stopwatch silence;
  while (finished_ < ticket) {
    if (failure_) std::rethrow_exception(failure_);
    if (advance()) {
      silence.restart();
    } else if (silence.elapsed() <= timeout_) {
      back_off(silence.elapsed());
    } else {
      const int peer = head_begun_ ? executor_.awaited_peer() : rank();
      fail(std::make_exception_ptr(CommunicationError(
          fmt::format("no answer from rank {} on {} for {:g} s during {}", peer, host_of(peer),
                      timeout_.count(), name_of(queue_[head_].kind)))));
    }
  }
}

void Engine::run_in_background() {
  std::unique_lock lock(mutex_);
  Seconds nap = kShortestNap;
  while (!closing_) {
    if (idle()) {
      asleep_ = true;
      wake_.wait(lock);
      asleep_ = false;
      nap = kShortestNap;
    } else {
      nap = advance() ? kShortestNap : std::min(2 * nap, kLongestNap);
      wake_.wait_for(lock, nap);
    }
  }
}

bool Engine::advance() noexcept {
  bool moved = false;
  try {
    while (!idle() && advance_head()) moved = true;
  } catch (...) {
    fail(std::current_exception());
    return true;
  }
  return moved;
}

bool Engine::advance_head() {
  if (!head_begun_) {
    const Collective& collective = queue_[head_];
    if (collective.after != nullptr && !collective.after->reached()) return false;
    executor_.begin(pipeline_for(collective), collective.buffer, collective.op);
    head_begun_ = true;
  }
  const bool moved = executor_.advance();
  if (!executor_.finished()) return moved;

  head_begun_ = false;
  ++finished_;
  // Dropping the finished half at once keeps the queue's memory, so a step allocates none.
  if (2 * ++head_ >= queue_.size()) {
    queue_.erase(queue_.begin(), queue_.begin() + static_cast<std::ptrdiff_t>(head_));
    head_ = 0;
  }
  return true;
}

const Pipeline& Engine::pipeline_for(const Collective& collective) {
  const BufferView& buffer = collective.buffer;
  const std::tuple key{collective.kind, buffer.elements, buffer.type, collective.root};
  if (const auto found = pipelines_.find(key); found != pipelines_.end()) return found->second;
  if (pipelines_.size() == kCachedPipelines) pipelines_.clear();
  return pipelines_[key] = make_pipeline(schedule_for(collective, {rank(), size()}),
                                         options_.segment_bytes / bytes_per_element(buffer.type));
}

void Engine::fail(std::exception_ptr failure) noexcept {
  failure_ = std::move(failure);
  transport_->cancel();
}

}  // namespace halay
