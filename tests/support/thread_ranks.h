#pragma once

#include <atomic>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "collectives/engine/engine.h"

namespace halay::test {

/// Ranks as threads, each with a real engine. Their transport buffers nothing, so a schedule that
/// leans on MPI's buffering deadlocks here.
struct Job {
  /// Each rank on a host of its own.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Job(int ranks) : hosts(ranks) { std::iota(hosts.begin(), hosts.end(), 0); }
  explicit Job(std::vector<int> host_of_each_rank) : hosts(std::move(host_of_each_rank)) {}

  int ranks() const { return static_cast<int>(hosts.size()); }

  /// Host 2 is named "host2".
  std::vector<int> hosts;
  collectives::EngineOptions engine{.timeout = Seconds(60)};
  std::int64_t shareable_bytes = INT64_MAX;
  /// If set, counts what travels between hosts.
  std::atomic<std::int64_t>* wire_bytes = nullptr;
};

/// Returns the message that each rank threw, or "". Catch2's macros must stay out of `body`.
std::vector<std::string> try_ranks(const Job& job, const std::function<void(Communicator&)>& body);

/// The same, but throws the first rank's failure.
void run_ranks(const Job& job, const std::function<void(Communicator&)>& body);

/// What `body` returned on each rank.
template <class Body>
auto gather_ranks(const Job& job, const Body& body) {
  std::vector<std::invoke_result_t<Body, Communicator&>> results(job.ranks());
  run_ranks(job, [&](Communicator& group) { results[group.rank()] = body(group); });
  return results;
}

}  // namespace halay::test
