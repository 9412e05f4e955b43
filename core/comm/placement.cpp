#include "core/comm/placement.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

std::vector<Cores> gather_host_cores(Communicator& world, const std::vector<int>& local_ranks) {
  const std::vector<std::string> lists =
      allgather_text(world, fmt::to_string(fmt::join(given_cores(), " ")));
  std::vector<Cores> host;
  for (const int rank : local_ranks) {
    std::istringstream list(lists[rank]);
    Cores& cores = host.emplace_back();
    for (int core = 0; list >> core;) cores.insert(core);
  }
  return host;
}

std::string binding_advice(const std::vector<Cores>& host) {
  if (!environment_text("OMPI_COMM_WORLD_SIZE")) return "";
  const Cores permitted = permitted_cores();
  const int idle = idle_cores(host, permitted);
  const std::size_t cores_per_rank = permitted.size() / host.size();
  if (idle == 0 || cores_per_rank < 2) return "";
  return fmt::format(
      "the ranks' binding leaves {} of {} cores on {} idle; give mpirun --map-by slot:PE={} or "
      "--bind-to none",
      idle, permitted.size(), host_name(), cores_per_rank);
}

/// Limits `threads` to SLURM_CPUS_PER_TASK. Without SLURM's affinity plug-in a task may run on all
/// cores, including those of other jobs.
int within_slurm_task(int threads) {
  if (!environment_text("SLURM_STEP_ID") || environment_text("OMPI_COMM_WORLD_SIZE"))
    return threads;
  return static_cast<int>(std::clamp<std::int64_t>(
      environment_integer("SLURM_CPUS_PER_TASK").value_or(threads), 1, threads));
}

/// Returns this rank's part of the cores that it shares with other ranks, or all of those cores if
/// the part would be too small for its threads.
Cores own_part(const std::vector<Cores>& host, std::ptrdiff_t local_rank, int threads) {
  const Cores& given = host[local_rank];
  const auto sharers = static_cast<int>(std::count(host.begin(), host.end(), given));
  const auto place = static_cast<int>(std::count(host.begin(), host.begin() + local_rank, given));
  const bool divides = std::ssize(given) / sharers >= threads;
  return divides && environment_text("HALAY_BIND") != "none" ? compact_part(given, place, sharers)
                                                             : given;
}

}  // namespace

Placement place_rank(Communicator& world, const std::vector<int>& local_ranks, int requested) {
  const std::vector<Cores> host = gather_host_cores(world, local_ranks);
  const auto local_rank = static_cast<int>(
      std::find(local_ranks.begin(), local_ranks.end(), world.rank()) - local_ranks.begin());
  const int fair = within_slurm_task(fair_threads(host, local_rank, core_quota()));
  if (requested <= 0)
    requested = static_cast<int>(environment_integer("OMP_NUM_THREADS").value_or(0));

  Placement placement{.threads = requested > 0 ? requested : fair};
  placement.cores = own_part(host, local_rank, placement.threads);
  bind_process(placement.cores);
  if (requested <= 0) placement.advice = binding_advice(host);
  if (requested > fair) {
    placement.advice = fmt::format("{} threads were asked for, but rank {} has only {} to itself",
                                   requested, world.rank(), counted(fair, "core"));
  }
  return placement;
}

void log_placements(Communicator& world, const std::string& device, const Cores& cores,
                    const std::string& transport) {
  const std::vector<std::string> places = allgather_text(
      world,
      fmt::format("on {}: {}, transport {}", world.host_of(world.rank()), device, transport));
  const std::vector<std::string> parts = allgather_text(world, cores_text(cores));
  for (std::size_t first = 0, end = 0; first < places.size(); first = end) {
    while (end < places.size() && places[end] == places[first]) ++end;
    const std::string ranks = end - first == 1 ? fmt::format("rank {}", first)
                                               : fmt::format("ranks {}-{}", first, end - 1);
    log::info(fmt::format("{} of {} {}, cores {}", ranks, places.size(), places[first],
                          fmt::join(std::span(parts).subspan(first, end - first), " | ")));
  }
}

}  // namespace halay
