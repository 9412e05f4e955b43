#pragma once

#include <atomic>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "collectives/engine/engine.h"

namespace halay::test {

/// A job whose ranks are threads, each with a real collective engine. Their transport buffers
/// nothing, so a schedule that relies on MPI's buffering deadlocks here.
struct Job {
  /// Puts each rank on a host of its own.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Job(int ranks) : hosts(ranks) { std::iota(hosts.begin(), hosts.end(), 0); }
  explicit Job(std::vector<int> host_of_each_rank) : hosts(std::move(host_of_each_rank)) {}

  int ranks() const { return static_cast<int>(hosts.size()); }

  /// The number of each rank's host. Host 2 is named "host2".
  std::vector<int> hosts;
  collectives::EngineOptions engine{.timeout = Seconds(60)};
  std::int64_t shareable_bytes = INT64_MAX;
  /// If this is not null, it counts the bytes that are sent between hosts.
  std::atomic<std::int64_t>* wire_bytes = nullptr;
};

/// Runs `body` on each rank, and returns the message that each threw, or "" if it threw nothing.
/// `body` must not use Catch2's macros.
std::vector<std::string> try_ranks(const Job& job, const std::function<void(Communicator&)>& body);

/// Runs `body` on each rank, and throws the failure of the lowest rank that failed.
void run_ranks(const Job& job, const std::function<void(Communicator&)>& body);

/// Runs `body` on each rank, and returns the results in rank order.
template <class Body>
auto gather_ranks(const Job& job, const Body& body) {
  std::vector<std::invoke_result_t<Body, Communicator&>> results(job.ranks());
  run_ranks(job, [&](Communicator& group) { results[group.rank()] = body(group); });
  return results;
}

}  // namespace halay::test
