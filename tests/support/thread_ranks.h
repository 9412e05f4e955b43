#pragma once

#include <functional>
#include <string>
#include <vector>

#include "collectives/engine/engine.h"

namespace halay::test {

/// Runs `body` on `ranks` threads, each with a real engine. Their transport buffers nothing, so a
/// schedule that leans on MPI's buffering deadlocks here. Rank r's host is "host<r>".
///
/// Returns the message that each rank threw, or "". Catch2's macros must stay out of `body`.
std::vector<std::string> try_ranks(int ranks, const std::function<void(Communicator&)>& body,
                                   const EngineOptions& options = {});

/// The same, but throws the first rank's failure.
void run_ranks(int ranks, const std::function<void(Communicator&)>& body,
               const EngineOptions& options = {});

/// What `body` returned on each rank.
template <class Body>
auto gather_ranks(int ranks, const Body& body, const EngineOptions& options = {}) {
  std::vector<std::invoke_result_t<Body, Communicator&>> results(ranks);
  run_ranks(
      ranks, [&](Communicator& group) { results[group.rank()] = body(group); }, options);
  return results;
}

}  // namespace halay::test
