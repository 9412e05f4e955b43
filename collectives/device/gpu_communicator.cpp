#include "collectives/device/gpu_communicator.h"

#include <algorithm>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/staged_communicator.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

auto nccl_entry() {
  return reinterpret_cast<decltype(&halay_connect_nccl)>(
      module_symbol("nccl", "halay_connect_nccl"));
}

/// Returns the reason why these ranks cannot use NCCL, or "" if they can. All ranks get the same
/// answer.
std::string obstacle_to_nccl(Communicator& host, const std::vector<std::string>& gpus) {
  for (auto gpu = gpus.begin(); gpu != gpus.end(); ++gpu) {
    const auto rank = gpu - gpus.begin();
    if (gpu->empty()) return fmt::format("rank {} has no GPU", rank);
    if (const auto first = std::find(gpus.begin(), gpu, *gpu); first != gpu) {
      return fmt::format("ranks {} and {} share a GPU, which NCCL refuses", first - gpus.begin(),
                         rank);
    }
  }
  try {
    run_together(host, [] { nccl_entry(); });
  } catch (const InputError& reason) {
    return reason.what();
  }
  return "";
}

}  // namespace

std::unique_ptr<Communicator> connect_gpus(Communicator& host, Gpu* gpu, Seconds timeout) {
  // NCCL treats processes with different NCCL_HOSTIDs as being on different hosts, even if they
  // share a GPU.
  const std::vector<std::string> gpus = allgather_text(
      host, gpu != nullptr ? gpu->uuid() + environment_text("NCCL_HOSTID").value_or("") : "");
  const bool none =
      std::all_of(gpus.begin(), gpus.end(), [](const auto& id) { return id.empty(); });
  if (!none && host.size() > 1) {
    const std::string obstacle = obstacle_to_nccl(host, gpus);
    if (obstacle.empty()) return std::unique_ptr<Communicator>(nccl_entry()(host, *gpu, timeout));
    if (host.rank() == 0) {
      log::warning("gradients are staged through pinned host memory over halay's ring: " +
                   obstacle);
    }
  }
  return gpu != nullptr ? std::make_unique<StagedCommunicator>(host, *gpu) : nullptr;
}

}  // namespace halay
