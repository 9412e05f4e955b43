#include "core/backends/cuda/cudnn_graph_plans.h"

namespace halay::cuda {

std::shared_ptr<const CudnnPlan> GraphPlans::plan_for(const GraphSpec& graph) {
  auto found = verdicts_.find(graph);
  if (found == verdicts_.end()) {
    Verdict verdict;
    try {
      verdict.plan = std::make_shared<const CudnnPlan>(graph, target_);
    } catch (const Unsupported& reason) {
      verdict.refusal = reason.what();
    }
    found = verdicts_.emplace(graph, std::move(verdict)).first;
  }
  if (!found->second.plan) throw Unsupported(found->second.refusal);
  return found->second.plan;
}

}  // namespace halay::cuda
