// This program asks the real cuDNN for the graphs of every built-in model in bfloat16, at the
// sizes that a GPU trains with. It fails if an op takes another path than the expected one.
//   cudnn_graph_support MODE [MODEL...]
//     check        checks all graphs for a described H100, and compiles one of each form. For five
//                  other described cards, it checks the graphs of full batches.
//     check-all    checks all graphs for all six cards
//     compile-all  compiles all graphs for the H100, and lists the engines
//     gpu          does that on the first real GPU, after printing its description
// Only the last mode needs a GPU.
#include <halay/halay.h>

#include <iostream>
#include <set>

#include "core/backends/cuda/cudnn_graph_plans.h"
#include "core/backends/cuda/libraries.h"
#include "core/graph/model_impl.h"
#include "tests/cudnn/cards.h"

namespace halay::test {
namespace {

using cuda::GraphPlans;
using cuda::GraphTarget;

/// An op that is meant for a graph.
struct Case {
  std::string model;
  std::int64_t rows;
  bool is_full_batch;
  ops::Op op;
  /// If this is set, the op must take the plain path, for a reason that contains this text.
  const char* refusal = nullptr;

  std::string text() const {
    std::string line = fmt::format("{}, batch {}: {}", model, rows, ops::name_of(op));
    for (const ops::Operand& operand : ops::operands_of(op)) {
      if (operand.shape.size() == 1) continue;
      line += fmt::format(" {}{}", shape_text(operand.shape),
                          operand.type == DataType::kBfloat16 ? "" : "f");
    }
    return line;
  }
};

/// These are the sizes of scripts/benchmark on a GPU.
models::Workload gpu_workload(const models::Definition& model) {
  models::Workload work = model.workload;
  const std::map<std::string, std::int64_t> batches{
      {"resnet18", 256}, {"resnet50", 128}, {"gpt2", 8}, {"smollm2-135m", 8}, {"vit-base", 64}};
  work.batch = batches.contains(model.name) ? batches.at(model.name) : 1024;
  if (model.input == InputKind::kTokens)
    work.sample = {std::min<std::int64_t>(model.tokens.context, 1024)};
  return work;
}

bool has_graph(const ops::Op& op) {
  return std::holds_alternative<ops::Convolution>(op) ||
         std::holds_alternative<ops::ConvolutionInputGradient>(op) ||
         std::holds_alternative<ops::ConvolutionWeightGradient>(op) ||
         std::holds_alternative<ops::BatchNorm>(op) ||
         std::holds_alternative<ops::BatchNormGradient>(op) ||
         std::holds_alternative<ops::LayerNorm>(op) ||
         std::holds_alternative<ops::LayerNormGradient>(op) ||
         std::holds_alternative<ops::Attention>(op) ||
         std::holds_alternative<ops::AttentionGradient>(op);
}

const char* known_refusal(const models::Definition& model, const ops::Op& op) {
  // A language model's head gathers its input's gradient in float32, block by block. The last
  // norm's gradient thus has no tensor in bfloat16.
  const bool is_wide_norm = model.input == InputKind::kTokens && !cuda::uses_bfloat16(op) &&
                            std::holds_alternative<ops::LayerNormGradient>(op);
  return is_wide_norm ? "float32" : nullptr;
}

/// Trains on a full batch, a short one and a single row, and evaluates a full batch and one row.
void add_cases(const models::Definition& model, std::vector<Case>& cases) {
  const models::Workload work = gpu_workload(model);
  const Graph graph = model.build(work.sample, work.classes);
  const ParameterLayout layout(graph);
  const auto add_pass = [&](std::int64_t rows, PassSpec::Goal goal) {
    const Plan plan = make_plan(graph, layout,
                                {.rows = rows,
                                 .goal = goal,
                                 .dropout = goal == PassSpec::Goal::kGradients,
                                 .bfloat16 = Bfloat16Use::kProductsAndStorage});
    for (const Plan::Step& step : plan.steps) {
      const auto* op = std::get_if<ops::Op>(&step.action);
      if (op == nullptr || !has_graph(*op)) continue;
      cases.push_back({model.name, rows, rows == work.batch, *op, known_refusal(model, *op)});
    }
  };
  for (const std::int64_t rows : {work.batch, work.batch / 2 - 1, std::int64_t{1}})
    add_pass(rows, PassSpec::Goal::kGradients);
  for (const std::int64_t rows : {evaluation_batch(graph), std::int64_t{1}})
    add_pass(rows, PassSpec::Goal::kScore);
}

/// Adds ops that cuDNN refuses on every card, which shows that its acceptance means something.
void add_refused_cases(std::vector<Case>& cases) {
  const ops::Operand image{0, {64, 8, 8, 50}, DataType::kBfloat16};
  const ops::Operand channels{1, {50}};
  cases.push_back({"50 channels", 64, true,
                   ops::BatchNorm{image, channels, channels, {}, image, channels, channels, 1e-5},
                   "cuDNN"});
  const ops::Operand steps{0, {8, 128, 20}, DataType::kBfloat16};
  cases.push_back({"heads of 20", 8, true,
                   ops::Attention{{.query = steps, .key = steps, .value = steps, .head_size = 20},
                                  steps,
                                  {1, {8, 1, 128}}},
                   "cuDNN"});
}

/// Returns the count of ops that take an unexpected path.
int check_cases(const std::vector<Case>& cases, const GraphTarget& target, bool lists_engines) {
  GraphPlans plans(target);
  std::set<const cuda::CudnnPlan*> graphs;
  std::set<std::string> wrong;
  int plain = 0;
  for (const Case& each : cases) {
    std::string refusal;
    try {
      const std::optional<cuda::GraphCall> call = cuda::graph_call(each.op, target.capability);
      if (!call) throw cuda::Unsupported("all its tensors are float32");
      if (call->is_matrix_product) continue;
      const std::shared_ptr<const cuda::CudnnPlan> plan = plans.plan_for(call->graph);
      if (graphs.insert(plan.get()).second && lists_engines) {
        std::cout << fmt::format("{}: {} nodes, {}, {} KiB\n", each.text(),
                                 call->graph.nodes.size(), plan->engine(),
                                 plan->workspace_bytes() >> 10)
                  << std::flush;
      }
    } catch (const cuda::Unsupported& reason) {
      refusal = reason.what();
      ++plain;
    }
    if (each.refusal != nullptr ? refusal.find(each.refusal) != std::string::npos : refusal.empty())
      continue;
    wrong.insert(each.text() + (refusal.empty() ? " is no longer refused" : ": " + refusal));
  }
  for (const std::string& line : wrong) std::cout << "  UNEXPECTED " << line << '\n';
  std::cout << fmt::format("sm_{}: {} graphs {} for {} ops; {} ops take the plain path\n",
                           target.capability, graphs.size(),
                           target.compiles ? "compiled" : "accepted", cases.size() - plain, plain)
            << std::flush;
  return static_cast<int>(wrong.size());
}

std::vector<Case> full_batches(std::vector<Case> cases) {
  std::erase_if(cases, [](const Case& each) { return !each.is_full_batch; });
  return cases;
}

/// Returns the first case of each form of graph, where a form is a sequence of nodes.
std::vector<Case> one_of_each_form(const std::vector<Case>& cases) {
  std::set<std::vector<std::pair<cuda::GraphNode::Kind, bool>>> forms;
  std::vector<Case> sample;
  for (const Case& each : cases) {
    if (each.refusal != nullptr) continue;
    const cuda::GraphCall call = cuda::graph_call(each.op, kH100.capability).value();
    if (call.is_matrix_product) continue;
    std::vector<std::pair<cuda::GraphNode::Kind, bool>> form;
    for (const cuda::GraphNode& node : call.graph.nodes) form.emplace_back(node.kind, node.causal);
    if (forms.insert(form).second) sample.push_back(each);
  }
  return sample;
}

GraphTarget described(const Card& card, bool compiles) {
  return {.description = card.description(), .capability = card.capability, .compiles = compiles};
}

int check_real_gpu(const std::vector<Case>& cases) {
  cudaDeviceProp gpu{};
  cudnnHandle_t handle = nullptr;
  if (cudaGetDeviceProperties(&gpu, 0) != cudaSuccess || gpu.major < 8 ||
      cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS) {
    std::cout << "skipped: there is no GPU of compute capability 8.0 or later\n";
    return 77;
  }
  const cuda::Owned<cudnnHandle_t> owner(handle, cudnnDestroy);
  std::cout << "cuDNN " << cudnnGetVersion() << ": " << cuda::describe_gpu(handle) << '\n';
  const GraphTarget target{.handle = handle, .capability = 10 * gpu.major + gpu.minor};
  return check_cases(cases, target, true) > 0 ? 1 : 0;
}

int check(const std::string& mode, const std::vector<std::string>& names) {
  std::vector<Case> cases;
  for (const models::Definition& model : models::catalog()) {
    if (names.empty() || std::ranges::count(names, model.name) > 0) add_cases(model, cases);
  }
  if (cases.empty()) throw InputError("these models have no op for a graph");
  if (mode == "gpu") return check_real_gpu(cases);
  if (mode == "compile-all") return check_cases(cases, described(kH100, true), true) > 0 ? 1 : 0;
  if (mode != "check" && mode != "check-all") throw InputError("there is no mode " + mode);
  add_refused_cases(cases);
  int wrong = 0;
  for (const Card& card : kCards) {
    const bool takes_all = mode == "check-all" || card.capability == kH100.capability;
    wrong += check_cases(takes_all ? cases : full_batches(cases), described(card, false), false);
  }
  if (mode == "check" && wrong == 0)
    wrong += check_cases(one_of_each_form(cases), described(kH100, true), true);
  return wrong > 0 ? 1 : 0;
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw halay::InputError("a mode is needed");
    return halay::test::check(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "cudnn_graph_support check|check-all|compile-all|gpu [MODEL...]: " << error.what()
              << '\n';
    return 2;
  }
}
