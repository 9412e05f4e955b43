#include "core/backends/cuda/copy_matrix.h"
#include "core/backends/cuda/cublas_lt.h"
#include "core/backends/cuda/cudnn_graph_plans.h"
#include "core/backends/cuda/libraries.h"
#include "core/base/log.h"
#include "core/base/text.h"

namespace halay::cuda {
namespace {

using Route = GraphBinding::Route;

/// Under older versions, attention's gradient copies from pageable host memory at each launch.
constexpr std::size_t kLeastCudnnVersion = 91600;

void report_plain_path(const Libraries& libraries, std::string_view kind, std::string_view reason) {
  if (libraries.is_first_notice(kind))
    log::info(fmt::format("{} takes the plain path, and not a cuDNN graph: {}", kind, reason));
}

/// Computes a graph, given the addresses of its tensors and a workspace.
struct Engine {
  std::int64_t workspace_bytes = 0;
  std::function<void(std::span<void* const>, void*)> execute;
};

/// Runs a call with the addresses of a frame.
class GraphKernel {
 public:
  GraphKernel(GraphCall call, Engine engine, const Backend& backend)
      : call_(std::move(call)),
        engine_(std::move(engine)),
        stream_(backend.stream),
        staged_(call_.graph.tensors.size()) {
    WorkspaceClaim claim(backend.workspace);
    workspace_ = claim.take(engine_.workspace_bytes);
    for (const GraphBinding& binding : call_.bindings) {
      if (binding.route == Route::kDirect) continue;
      const GraphTensor& tensor = call_.graph.tensors[binding.tensor];
      staged_[binding.tensor] =
          claim.take(element_count(tensor.dims) * bytes_per_element(tensor.type));
    }
    if (call_.rest) rest_ = compile_plain(*call_.rest, backend);
  }

  /// Returns why the graph cannot serve this launch, or null if it can.
  const char* obstacle(const Frame& frame) const {
    if (frame.position != 0 && call_.graph.nodes[0].causal) return "it decodes against a cache";
    for (const GraphBinding& binding : call_.bindings) {
      if (reinterpret_cast<std::uintptr_t>(address(binding, frame)) % kGraphAlignmentBytes != 0)
        return "a tensor does not start at a multiple of 16 bytes";
    }
    return nullptr;
  }

  void operator()(const Frame& frame) const {
    std::vector<void*> addresses(call_.graph.tensors.size());
    for (const GraphBinding& binding : call_.bindings) {
      addresses[binding.tensor] = address(binding, frame);
      if (binding.route == Route::kCopyIn || binding.route == Route::kCopyPatches)
        copy(binding, frame);
    }
    engine_.execute(addresses, workspace_.get());
    for (const GraphBinding& binding : call_.bindings) {
      if (binding.route == Route::kCopyOut || binding.route == Route::kAddOut) copy(binding, frame);
    }
    if (rest_) rest_(frame);
  }

 private:
  void* address(const GraphBinding& binding, const Frame& frame) const {
    if (binding.route != Route::kDirect) return staged_[binding.tensor].get();
    return frame.at<std::byte>(binding.operand) +
           binding.offset * bytes_per_element(binding.operand.type);
  }

  void copy(const GraphBinding& binding, const Frame& frame) const {
    const ops::Operand& operand = binding.operand;
    const GraphTensor& tensor = call_.graph.tensors[binding.tensor];
    const DenseMatrix staged{staged_[binding.tensor].get(), tensor.type,
                             element_count(tensor.dims) / tensor.dims[1], tensor.dims[1]};
    const DenseMatrix own{frame.at<void>(operand), operand.type,
                          operand.elements() / operand.channels(), operand.channels()};
    if (binding.route == Route::kCopyPatches)
      return copy_patches(own.data, operand.shape, binding.window, staged, stream_);
    if (binding.route == Route::kCopyIn)
      return copy_matrix(own, staged, ops::Write::kReplace, stream_);
    copy_matrix(staged, own,
                binding.route == Route::kAddOut ? ops::Write::kAdd : ops::Write::kReplace, stream_);
  }

  GraphCall call_;
  Engine engine_;
  cudaStream_t stream_;
  Scratch<std::byte> workspace_;
  /// There is one for each of the graph's tensors.
  std::vector<Scratch<std::byte>> staged_;
  Kernel rest_;
};

/// Compiles the plain path for launches that meet an obstacle, since a launch must not allocate. If
/// that path has no kernel for the op, only such a launch fails.
Kernel compile_spare(const ops::Op& op, const Backend& backend) {
  try {
    return compile_plain(op, backend);
  } catch (const Unsupported& reason) {
    return [reason](const Frame& /*frame*/) { throw reason; };
  }
}

GraphPlans& plans_of(const Libraries& libraries) {
  std::shared_ptr<GraphPlans>& plans = libraries.graph_plans();
  if (!plans) {
    log::info("planning cuDNN's graphs, which may take a few seconds for each new shape");
    plans = std::make_shared<GraphPlans>(
        GraphTarget{.handle = libraries.cudnn(),
                    .capability = libraries.capability(),
                    .deterministic = libraries.options().deterministic});
  }
  return *plans;
}

Engine engine_from_cudnn(const GraphSpec& graph, const Libraries& libraries) {
  const std::shared_ptr<const CudnnPlan> plan = plans_of(libraries).plan_for(graph);
  return {plan->workspace_bytes(),
          [plan, handle = libraries.cudnn()](std::span<void* const> addresses, void* workspace) {
            plan->execute(handle, addresses, workspace);
          }};
}

/// Multiplies the transposed gradient of the output by the input, each with one row for a pixel.
Engine engine_from_cublas(const GraphSpec& graph, const Backend& backend) {
  const GraphNode& node = graph.nodes[0];
  const Shape& above = graph.tensors[node.inputs[0]].dims;
  const std::int64_t channels = graph.tensors[node.inputs[1]].dims[1];
  const std::optional<LtProduct> product =
      LtProduct::plan({.rows = above[1],
                       .columns = channels,
                       .depth = element_count(above) / above[1],
                       .transpose_left = true,
                       .left_stride = above[1],
                       .right_stride = channels,
                       .result_stride = channels,
                       .groups = 1,
                       .result_type = DataType::kFloat32,
                       .epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                       .alignment = kGraphAlignmentBytes},
                      backend.libraries);
  if (!product) throw Unsupported("cuBLASLt has no algorithm for it");
  return {0, [product = *product, node, stream = backend.stream](std::span<void* const> at, void*) {
            product.launch({at[node.inputs[0]], at[node.inputs[1]], at[node.outputs[0]]},
                           ops::Write::kReplace, stream);
          }};
}

}  // namespace

Kernel compile_as_cudnn_graph(const ops::Op& op, const Backend& backend) {
  const Libraries& libraries = backend.libraries;
  if (!libraries.has_bfloat16() || !libraries.options().fused_kernels) return {};
  const std::string_view kind = ops::name_of(op);
  std::optional<GraphCall> call;
  Engine engine;
  try {
    call = graph_call(op, libraries.capability());
    if (!call) return {};
    if (cudnnGetVersion() < kLeastCudnnVersion) throw Unsupported("cuDNN is older than 9.16");
    engine = call->is_matrix_product ? engine_from_cublas(call->graph, backend)
                                     : engine_from_cudnn(call->graph, libraries);
  } catch (const Unsupported& reason) {
    report_plain_path(libraries, kind, reason.what());
    return {};
  }
  return [&libraries, kind, graph = GraphKernel(std::move(*call), std::move(engine), backend),
          spare = compile_spare(op, backend)](const Frame& frame) {
    const char* obstacle = graph.obstacle(frame);
    if (obstacle == nullptr) return graph(frame);
    report_plain_path(libraries, kind, obstacle);
    spare(frame);
  };
}

}  // namespace halay::cuda
