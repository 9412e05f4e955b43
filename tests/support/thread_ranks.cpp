#include "tests/support/thread_ranks.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "halay/base/errors.h"

namespace halay::test {
namespace {

using collectives::Transport;

struct Message {
  std::span<const std::byte> source;
  std::span<std::byte> target;
  bool finished = false;
  bool wrong_size = false;
};

/// The sends and receives from one rank to another that have not been matched yet.
struct Link {
  std::deque<Message*> sends;
  std::deque<Message*> receives;

  void deliver() {
    for (; !sends.empty() && !receives.empty(); sends.pop_front(), receives.pop_front()) {
      Message& send = *sends.front();
      Message& receive = *receives.front();
      receive.wrong_size = send.source.size() > receive.target.size();
      if (!receive.wrong_size) {
        std::copy(send.source.begin(), send.source.end(), receive.target.begin());
      }
      send.finished = receive.finished = true;
    }
  }
};

/// The state that the ranks of one group share.
struct Network {
  Job job;
  std::mutex mutex;
  std::map<std::pair<int, int>, Link> links;
  std::multimap<int, std::pair<int, collectives::ProbeMessage>> probes;
  /// The first rank to ask creates a window or a subgroup. A key is the host or the members, and
  /// the number of earlier requests for that host or those members.
  std::map<std::pair<int, int>, std::shared_ptr<std::byte>> windows;
  std::map<std::pair<std::vector<int>, int>, std::unique_ptr<Network>> parts;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(Network& network, int rank)
      : network_(network), hosts_(network.job.hosts), rank_(rank) {}

  int rank() const override { return rank_; }
  std::string host_of(int rank) const override { return "host" + std::to_string(hosts_[rank]); }
  std::vector<int> host_ids() const override { return hosts_; }
  std::int64_t shareable_bytes() const override { return network_.job.shareable_bytes; }

  std::shared_ptr<std::byte> open_window(std::int64_t bytes_each, Seconds /*timeout*/) override {
    const std::lock_guard lock(network_.mutex);
    std::shared_ptr<std::byte>& window = network_.windows[{hosts_[rank_], windows_++}];
    if (!window)
      window = {static_cast<std::byte*>(std::calloc(
                    std::count(hosts_.begin(), hosts_.end(), hosts_[rank_]), bytes_each)),
                std::free};
    return window;
  }

  std::unique_ptr<Transport> subgroup(const std::vector<int>& members,
                                      Seconds /*timeout*/) override {
    const std::lock_guard lock(network_.mutex);
    std::unique_ptr<Network>& part = network_.parts[{members, parts_[members]++}];
    if (!part) {
      part.reset(new Network{network_.job});  // NOLINT(modernize-make-unique): an aggregate
      part->job.hosts.clear();
      for (const int member : members) part->job.hosts.push_back(hosts_[member]);
    }
    return std::make_unique<ThreadTransport>(
        *part, std::find(members.begin(), members.end(), rank_) - members.begin());
  }

  void start_send(int lane, int peer, std::span<const std::byte> bytes) override {
    if (network_.job.wire_bytes != nullptr && hosts_[peer] != hosts_[rank_])
      *network_.job.wire_bytes += std::ssize(bytes);
    const std::lock_guard lock(network_.mutex);
    network_.links[{rank_, peer}].sends.push_back(&(lanes_.at(lane) = {.source = bytes}));
  }

  void start_receive(int lane, int peer, std::span<std::byte> bytes) override {
    const std::lock_guard lock(network_.mutex);
    network_.links[{peer, rank_}].receives.push_back(&(lanes_.at(lane) = {.target = bytes}));
  }

  /// As in Open MPI, data moves only while a rank polls.
  bool finished(int lane) override {
    const std::lock_guard lock(network_.mutex);
    for (auto& [ends, link] : network_.links) {
      if (ends.second == rank_) link.deliver();
    }
    if (lanes_.at(lane).wrong_size) throw CommunicationError("a message has the wrong size");
    return lanes_.at(lane).finished;
  }

  void send_probe(int peer, const collectives::ProbeMessage& probe) override {
    const std::lock_guard lock(network_.mutex);
    network_.probes.emplace(peer, std::pair(rank_, probe));
  }

  std::optional<std::pair<int, collectives::ProbeMessage>> receive_probe() override {
    const std::lock_guard lock(network_.mutex);
    const auto probe = network_.probes.extract(rank_);
    return probe ? std::optional(probe.mapped()) : std::nullopt;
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
  std::vector<int> hosts_;
  int rank_;
  int windows_ = 0;
  std::map<std::vector<int>, int> parts_;
  std::array<Message, kLanes> lanes_;
};

}  // namespace

std::vector<std::string> try_ranks(const Job& job, const std::function<void(Communicator&)>& body) {
  const int ranks = job.ranks();
  Network network{job};
  std::vector<std::string> failures(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        collectives::Engine engine(std::make_unique<ThreadTransport>(network, rank), job.engine);
        body(engine);
      } catch (const std::exception& error) {
        failures[rank] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failures;
}

void run_ranks(const Job& job, const std::function<void(Communicator&)>& body) {
  for (const std::string& failure : try_ranks(job, body)) {
    if (!failure.empty()) throw std::runtime_error(failure);
  }
}

}  // namespace halay::test
