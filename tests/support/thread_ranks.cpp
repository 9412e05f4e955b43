#include "tests/support/thread_ranks.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/errors.h"

namespace halay::test {
namespace {

struct Message {
  std::span<const std::byte> source;
  std::span<std::byte> target;
  bool finished = false;
  bool wrong_size = false;
};

/// Messages from one rank to another that wait for their other half.
struct Link {
  std::deque<Message*> sends;
  std::deque<Message*> receives;

  void deliver() {
    for (; !sends.empty() && !receives.empty(); sends.pop_front(), receives.pop_front()) {
      Message& send = *sends.front();
      Message& receive = *receives.front();
      receive.wrong_size = send.source.size() != receive.target.size();
      if (!receive.wrong_size) {
        std::copy(send.source.begin(), send.source.end(), receive.target.begin());
      }
      send.finished = receive.finished = true;
    }
  }
};

struct Network {
  int ranks;
  std::mutex mutex;
  std::map<std::pair<int, int>, Link> links;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(Network& network, int rank) : network_(network), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return network_.ranks; }
  std::string host_of(int rank) const override { return "host" + std::to_string(rank); }

  void start_send(int lane, int peer, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(network_.mutex);
    network_.links[{rank_, peer}].sends.push_back(&(lanes_.at(lane) = {.source = bytes}));
  }

  void start_receive(int lane, int peer, std::span<std::byte> bytes) override {
    const std::lock_guard lock(network_.mutex);
    network_.links[{peer, rank_}].receives.push_back(&(lanes_.at(lane) = {.target = bytes}));
  }

  /// Like Open MPI, it moves data only while a rank asks.
  bool finished(int lane) override {
    const std::lock_guard lock(network_.mutex);
    for (auto& [ends, link] : network_.links) {
      if (ends.second == rank_) link.deliver();
    }
    if (lanes_.at(lane).wrong_size) throw CommunicationError("a message has the wrong size");
    return lanes_.at(lane).finished;
  }

  void cancel() noexcept override {
    const std::lock_guard lock(network_.mutex);
    for (auto& [ends, link] : network_.links) {
      if (ends.first == rank_) link.sends.clear();
      if (ends.second == rank_) link.receives.clear();
    }
  }

 private:
  Network& network_;
  int rank_;
  std::array<Message, kLanes> lanes_;
};

}  // namespace

std::vector<std::string> try_ranks(int ranks, const std::function<void(Communicator&)>& body,
                                   const EngineOptions& options) {
  Network network{ranks};
  std::vector<std::string> failures(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        Engine engine(std::make_unique<ThreadTransport>(network, rank), options);
        engine.set_timeout(Seconds(60));
        body(engine);
      } catch (const std::exception& error) {
        failures[rank] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failures;
}

void run_ranks(int ranks, const std::function<void(Communicator&)>& body,
               const EngineOptions& options) {
  for (const std::string& failure : try_ranks(ranks, body, options)) {
    if (!failure.empty()) throw std::runtime_error(failure);
  }
}

}  // namespace halay::test
