#include "launcher/threads.h"

#include <sstream>

#include "core/backends/cpu/cores.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

std::vector<cpu::Cores> gather_host_cores(const Session& session) {
  std::string own;
  for (const int core : cpu::bound_cores()) own += std::to_string(core) + ' ';
  const std::vector<std::string> lists = allgather_text(session.world(), own);
  std::vector<cpu::Cores> host;
  for (const int rank : session.local_ranks()) {
    std::istringstream list(lists[rank]);
    cpu::Cores& cores = host.emplace_back();
    for (int core = 0; list >> core;) cores.insert(core);
  }
  return host;
}

std::string binding_advice(const std::vector<cpu::Cores>& host) {
  if (!environment_text("OMPI_COMM_WORLD_SIZE")) return "";
  const cpu::Cores permitted = cpu::permitted_cores();
  const int idle = cpu::idle_cores(host, permitted);
  const std::size_t cores_per_rank = permitted.size() / host.size();
  if (idle == 0 || cores_per_rank < 2) return "";
  return fmt::format(
      "the ranks' binding leaves {} of {} cores on {} idle; give mpirun --map-by slot:PE={} or "
      "--bind-to none",
      idle, permitted.size(), host_name(), cores_per_rank);
}

}  // namespace

ThreadPlan plan_threads(const Session& session, int requested) {
  const std::vector<cpu::Cores> host = gather_host_cores(session);
  const int fair = cpu::fair_threads(host, session.local_rank(), cpu::core_quota());
  if (requested <= 0) {
    requested = static_cast<int>(environment_integer("OMP_NUM_THREADS").value_or(0));
  }
  if (requested <= 0) return {fair, binding_advice(host)};
  if (requested <= fair) return {requested, ""};
  return {requested, fmt::format("{} threads were asked for, but rank {} has only {} to itself",
                                 requested, session.world().rank(), counted(fair, "core"))};
}

}  // namespace halay
