#include "core/backends/cpu/bfloat16.h"
#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/primitive.h"

// Images stay in NHWC, which oneDNN runs about as fast as its blocked layouts and without padding
// the channels. Only the weights are copied, each step, into the layout that oneDNN prefers.
namespace halay::cpu {
namespace {

constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;

/// oneDNN always lists the extents in N, C, H, W order, whatever the layout in memory.
Layout channels_last(const ops::Operand& tensor, bool bf16 = false, Tag tag = Tag::acdb) {
  const Shape& shape = tensor.shape;
  return factor_layout({shape[0], shape[3], shape[1], shape[2]}, tag, bf16);
}

PrimitiveArgument argument_for(const ops::Operand& tensor) {
  if (!tensor.present()) return {Layout(), tensor};
  if (tensor.shape.size() == 1) return {float_layout(tensor.shape, Tag::a), tensor};
  return {channels_last(tensor), tensor};
}

/// Has the layouts in which a convolution's tensors are factors. A result is always float32.
struct Geometry {
  Layout input, weight, bias, output;
  dnnl::memory::dims strides, padding;

  template <class Op>
  Geometry(const ops::Operand& x, const ops::Operand& w, const ops::Operand& b,
           const ops::Operand& y, const Op& op)
      : input(channels_last(x, op.bf16)),
        weight(channels_last(w, op.bf16, Tag::any)),
        bias(argument_for(b).layout),
        output(channels_last(y, op.bf16)),
        strides(2, op.window.stride),
        padding(2, op.window.padding) {}

  dnnl::convolution_forward::primitive_desc forward(const Layout& result) const {
    return describe<dnnl::convolution_forward>(engine(), attributes(),
                                               dnnl::prop_kind::forward_training, kDirect, input,
                                               weight, bias, result, strides, padding, padding);
  }
};

Kernel by_onednn(const ops::Convolution& op, Workspace& workspace) {
  const Geometry g(op.input, op.weight, op.bias, op.output, op);
  const auto forward = g.forward(channels_last(op.output));
  PrimitiveChain chain(workspace);
  const PrimitiveArgument weight = chain.in_layout(argument_for(op.weight), forward.weights_desc());
  const PrimitiveArgument input = chain.in_layout(argument_for(op.input), g.input);
  chain.add(forward, {{DNNL_ARG_SRC, input},
                      {DNNL_ARG_WEIGHTS, weight},
                      {DNNL_ARG_BIAS, argument_for(op.bias)},
                      {DNNL_ARG_DST, argument_for(op.output)}});
  return chain;
}

Kernel by_onednn(const ops::ConvolutionInputGradient& op, Workspace& workspace) {
  const Geometry g(op.input_gradient, op.weight, {}, op.output_gradient, op);
  const auto backward = describe_backward<dnnl::convolution_backward_data>(
      engine(), attributes(), g.forward(g.output), kDirect, channels_last(op.input_gradient),
      g.weight, g.output, g.strides, g.padding, g.padding);
  PrimitiveChain chain(workspace);
  const PrimitiveArgument weight =
      chain.in_layout(argument_for(op.weight), backward.weights_desc());
  const PrimitiveArgument above = chain.in_layout(argument_for(op.output_gradient), g.output);
  chain.add(backward, {{DNNL_ARG_DIFF_DST, above},
                       {DNNL_ARG_WEIGHTS, weight},
                       {DNNL_ARG_DIFF_SRC, argument_for(op.input_gradient)}});
  return chain;
}

Kernel by_onednn(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  const Geometry g(op.input, op.weight_gradient, op.bias_gradient, op.output_gradient, op);
  const auto backward = describe_backward<dnnl::convolution_backward_weights>(
      engine(), attributes(), g.forward(g.output), kDirect, g.input,
      channels_last(op.weight_gradient, false, Tag::any), g.bias, g.output, g.strides, g.padding,
      g.padding);
  PrimitiveChain chain(workspace);
  const PrimitiveArgument input = chain.in_layout(argument_for(op.input), g.input);
  const PrimitiveArgument above = chain.in_layout(argument_for(op.output_gradient), g.output);
  const PrimitiveArgument weight = chain.scratch(backward.diff_weights_desc());
  const PrimitiveArgument bias = chain.scratch(g.bias);
  chain.add(backward, {{DNNL_ARG_SRC, input},
                       {DNNL_ARG_DIFF_DST, above},
                       {DNNL_ARG_DIFF_WEIGHTS, weight},
                       {DNNL_ARG_DIFF_BIAS, bias}});
  chain.add_reorder(weight, argument_for(op.weight_gradient), op.write);
  if (op.bias_gradient.present()) chain.add_reorder(bias, argument_for(op.bias_gradient), op.write);
  return chain;
}

template <class Op>
Kernel fastest(const Op& op, Workspace& workspace) {
  const auto general = [&] { return plan_primitives([&] { return by_onednn(op, workspace); }); };
  // halay has no kernel for AMX, which is several times as fast as the vector instructions.
  const bool takes_amx = op.bf16 && bfloat16_unit() == Bfloat16Unit::kAmx;
  if (Kernel kernel = takes_amx ? Kernel() : by_winograd(op, workspace)) return kernel;
  if (op.bf16) {
    const Kernel own = takes_amx ? Kernel() : by_pairs(op, workspace);
    return own ? own : with_second_op(op, general(), workspace);
  }
  Kernel kernel = by_patches(op, workspace);
  if (kernel && std::is_same_v<Op, ops::Convolution>) return kernel;
  return with_second_op(op, kernel ? kernel : general(), workspace);
}

}  // namespace

Kernel compile(const ops::Convolution& op, Workspace& workspace) { return fastest(op, workspace); }

Kernel compile(const ops::ConvolutionInputGradient& op, Workspace& workspace) {
  return skipping_zeros(op, fastest(op, workspace), workspace);
}

Kernel compile(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  return skipping_zeros(op, fastest(op, workspace), workspace);
}

}  // namespace halay::cpu
