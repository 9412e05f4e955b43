#include "collectives/engine/engine.h"

#include <cstdlib>
#include <utility>

#include "collectives/engine/stall_timer.h"
#include "core/base/log.h"
#include "core/base/peer_loss.h"
#include "core/base/text.h"
#include "core/comm/collective_traits.h"
#include "halay/base/errors.h"

namespace halay::collectives {
namespace {

constexpr Seconds kLongestSleep{0.05};
constexpr std::int64_t kLargestPageBytes = 64 << 10;

}  // namespace

Engine::Engine(std::unique_ptr<Transport> transport, EngineOptions options)
    : transport_(std::move(transport)),
      options_(options),
      runner_(*transport_, options.segment_bytes),
      stall_probe_(*transport_, size()) {
  if (options.shared_memory && std::ssize(runner_.topology().hosts) < size()) {
    if (const auto window =
            open_window(SharedSlots::kBytesEach, "the ranks of a host exchange messages instead"))
      runner_.use_shared_memory(*window);
  }
  if (options.background_thread && size() > 1)
    thread_ = std::thread([this] { run_in_background(); });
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
  const std::lock_guard lock(mutex_);
  const std::int64_t ticket = enqueue(collective);
  advance();
  if (asleep_ && !idle()) wake_.notify_one();
  return {*this, ticket};
}

void Engine::run(const Collective& collective) {
  const std::lock_guard lock(mutex_);
  await(enqueue(collective));
}

void Engine::finish(std::int64_t ticket) {
  // The lock is held for the whole wait, so the background thread blocks and uses no CPU time.
  const std::lock_guard lock(mutex_);
  await(ticket);
}

std::optional<std::shared_ptr<std::byte>> Engine::open_window(std::int64_t bytes_each,
                                                              std::string_view otherwise) {
  const int neighbours = runner_.topology().own_host.size();
  const auto first_without = [&](bool has) {
    std::array<std::int32_t, 1> first{has || neighbours == 1 ? size() : rank()};
    allreduce(view_of(first), ReduceOp::kMin);
    return first[0];
  };
  std::shared_ptr<std::byte> window;
  int short_rank = first_without(transport_->shareable_bytes() >= neighbours * bytes_each);
  std::string obstacle =
      fmt::format("has no room for {} MiB a rank", divide_up(bytes_each, 1 << 20));
  std::string_view remedy = "enlarge /dev/shm (in Docker: --shm-size), or raise `ulimit -f`";
  if (short_rank == size()) {
    if (neighbours > 1) window = transport_->open_window(bytes_each, options_.timeout);
    short_rank = first_without(window != nullptr);
    obstacle = "could not be allocated through MPI";
    remedy = "Open MPI needs the component sm among those of its setting osc";
  }
  if (short_rank == size()) return window;
  if (rank() == 0) {
    log::warning(fmt::format("shared memory on {} {}, so {}, which is slower; {}",
                             host_of(short_rank), obstacle, otherwise, remedy));
  }
  return std::nullopt;
}

Buffer Engine::allocate(std::int64_t elements, DataType type) {
  BufferView view{nullptr, elements, type};
  const std::int64_t bytes = round_up(view.bytes() + 1, kLargestPageBytes);
  run({.kind = Collective::Kind::kAllreduce, .buffer = view, .check_only = true});
  const HostTopology& topology = runner_.topology();
  const auto window =
      topology.shares_memory
          ? open_window(bytes, "that buffer is reduced through a smaller one").value_or(nullptr)
          : nullptr;
  if (window) {
    const std::lock_guard lock(mutex_);
    runner_.windows().add(window, topology.own_host.size() * bytes);
    view.data = window.get() + topology.own_host.position * bytes;
    return {view, [window](std::byte* /*own_part*/) {}};
  }
  view.data = static_cast<std::byte*>(std::aligned_alloc(Buffer::kAlignmentBytes, bytes));
  if (view.data == nullptr) throw std::bad_alloc();
  std::fill_n(view.data, bytes, std::byte{});
  return {view, std::free};
}

std::unique_ptr<Communicator> Engine::split(int color, int key) {
  const std::vector<std::int64_t> colors_and_keys = gather_sizes({color, key});
  if (color < 0) return nullptr;
  std::vector<int> members;
  for (std::size_t peer = 0; 2 * peer < colors_and_keys.size(); ++peer) {
    if (colors_and_keys[2 * peer] == color) members.push_back(static_cast<int>(peer));
  }
  std::stable_sort(members.begin(), members.end(), [&](std::size_t left, std::size_t right) {
    return colors_and_keys[2 * left + 1] < colors_and_keys[2 * right + 1];
  });
  return subgroup(members);
}

std::unique_ptr<Communicator> Engine::subgroup(const std::vector<int>& members) {
  return std::make_unique<Engine>(transport_->subgroup(members, options_.timeout), options_);
}

void Engine::set_timeout(Seconds timeout) {
  const std::lock_guard lock(mutex_);
  options_.timeout = timeout;
}

void Engine::set_algorithm(Algorithm algorithm) {
  const std::lock_guard lock(mutex_);
  options_.algorithm = algorithm;
}

void Engine::abandon() noexcept {
  const std::lock_guard lock(mutex_);
  if (idle()) return;
  fail(std::make_exception_ptr(CommunicationError("an unfinished collective was abandoned")));
}

std::int64_t Engine::enqueue(const Collective& collective) {
  if (collective.buffer.memory != Memory::kHost && !collective.check_only)
    throw InputError("this communicator takes host memory only");
  check_collective(collective, rank(), size());
  if (failure_) std::rethrow_exception(failure_);
  queue_.push_back({collective, options_.algorithm});
  return ++started_;
}

void Engine::await(std::int64_t ticket) {
  std::optional<StallTimer> stall_timer;
  for (int polls = 0; finished_ < ticket; ++polls) {
    if (failure_) std::rethrow_exception(failure_);
    if (advance()) {
      polls = 0;
      stall_timer.reset();
      continue;
    }
    if (polls < options_.polls_before_pausing) continue;
    polls = options_.polls_before_pausing;
    if (!stall_timer) stall_timer.emplace(*transport_, stall_probe_, options_.timeout);
    try {
      require_no_peer_loss();
      stall_timer->check(own_state(), finished_ + 1,
                         name_of((head_ ? *head_ : queue_[next_]).collective.kind),
                         head_ ? runner_.awaited_peer() : rank());
    } catch (const CommunicationError&) {
      fail(std::current_exception());
      throw;
    }
    transport_->pause(stall_timer->elapsed());
  }
  if (const auto mismatch = mismatches_.extract(ticket)) throw MismatchError(mismatch.mapped());
}

void Engine::run_in_background() {
  std::unique_lock lock(mutex_);
  Seconds poll_interval = kShortestPollInterval;
  Stopwatch since_listening;
  while (!closing_) {
    if (since_listening.elapsed() > kLongestSleep / 2) {
      stall_probe_.listen(own_state());
      since_listening.restart();
    }
    if (idle()) {
      asleep_ = true;
      wake_.wait_for(lock, kLongestSleep);
      asleep_ = false;
      poll_interval = kShortestPollInterval;
    } else {
      poll_interval =
          advance() ? kShortestPollInterval : std::min(2 * poll_interval, kLongestPollInterval);
      wake_.wait_for(lock, poll_interval);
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
  if (!head_) {
    if (const Event* after = queue_[next_].collective.after; after != nullptr && !after->reached())
      return false;
    head_ = std::move(queue_[next_]);
    // Erasing the consumed half of the queue keeps its capacity, so a training step does not
    // allocate.
    if (2 * ++next_ >= queue_.size())
      queue_.erase(queue_.begin(),
                   queue_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_, 0)));
    runner_.begin(head_->collective, head_->algorithm);
  }
  const bool moved = runner_.advance();
  if (!runner_.finished()) return moved;
  head_.reset();
  ++finished_;
  if (std::optional<std::string> mismatch = runner_.mismatch())
    mismatches_[finished_] = std::move(*mismatch);
  return true;
}

void Engine::fail(std::exception_ptr failure) noexcept {
  failure_ = std::move(failure);
  transport_->cancel();
}

}  // namespace halay::collectives
