#pragma once

#include <map>

#include "core/backends/cuda/cudnn_graph_calls.h"

namespace halay::cuda {

/// Plans each distinct graph once, since that can take seconds.
class GraphPlans {
 public:
  explicit GraphPlans(GraphTarget target) : target_(std::move(target)) {}

  /// Throws Unsupported if cuDNN refuses the graph.
  std::shared_ptr<const CudnnPlan> plan_for(const GraphSpec& graph);

 private:
  struct Verdict {
    std::shared_ptr<const CudnnPlan> plan;
    std::string refusal;
  };

  GraphTarget target_;
  std::map<GraphSpec, Verdict> verdicts_;
};

}  // namespace halay::cuda
