#include <array>

#include "core/backends/cpu/bfloat16.h"
#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/primitive.h"
#include "core/device/product_groups.h"

namespace halay::cpu {
namespace {

PrimitiveArgument matrix(const ops::Operand& tensor, bool transposed = false) {
  Shape extents = tensor.shape;
  Shape strides{tensor.row_stride(), 1};
  if (transposed) {
    std::swap(extents[0], extents[1]);
    std::swap(strides[0], strides[1]);
  }
  return {Layout(extents, dnnl::memory::data_type::f32, strides), tensor};
}

Kernel by_onednn(const ops::MatrixProduct& op, Workspace& workspace) {
  PrimitiveChain chain(workspace);
  const auto factor = [&](const ops::Operand& tensor, bool transposed) {
    const Shape shape = transposed ? Shape{tensor.shape[1], tensor.shape[0]} : tensor.shape;
    const Tag tag = transposed ? Tag::ba : Tag::ab;
    return chain.in_layout(matrix(tensor, transposed), factor_layout(shape, tag, op.bf16));
  };
  const PrimitiveArgument left = factor(op.left, op.transpose_left);
  const PrimitiveArgument right = factor(op.right, op.transpose_right);
  const PrimitiveArgument product = matrix(op.product);
  const PrimitiveArgument bias =
      op.bias.present() ? matrix(op.bias.reshaped({1, op.bias.elements()})) : PrimitiveArgument();
  chain.add(describe<dnnl::matmul>(engine(), attributes(op.write), left.layout, right.layout,
                                   bias.layout, product.layout),
            {{DNNL_ARG_SRC, left},
             {DNNL_ARG_WEIGHTS, right},
             {DNNL_ARG_BIAS, bias},
             {DNNL_ARG_DST, product}});
  return chain;
}

Kernel multiply(const ops::MatrixProduct& op, Workspace& workspace) {
  // halay has no kernel for AMX, which is several times as fast as the vector instructions.
  if (!op.bf16 || bfloat16_unit() != Bfloat16Unit::kAmx) {
    if (Kernel kernel = blocked_product(op, workspace))
      return skipping_zeros(op, std::move(kernel), workspace);
  }
  return plan_primitives([&] { return by_onednn(op, workspace); });
}

Kernel multiply_groups(ops::ProductGroups groups, Workspace& workspace) {
  // One kernel serves all groups. It has slots of its own, which point at each group in turn.
  const ops::MatrixProduct op = groups.first;
  int slot = 0;
  for (ops::Operand* field : groups.first.operands()) {
    if (field->present()) field->slot = slot;
    ++slot;
  }
  return [op, groups, kernel = multiply(groups.first, workspace)](const Frame& frame) {
    for (std::int64_t group = 0; group < groups.count; ++group) {
      const auto at = [&](const ops::Operand& operand, std::int64_t step) {
        return reinterpret_cast<std::byte*>(frame.at(operand) + group * step);
      };
      const std::array slots{at(op.left, groups.left_step), at(op.right, groups.right_step),
                             at(op.bias, groups.bias_step), at(op.product, groups.product_step)};
      kernel({.slots = slots});
    }
  };
}

}  // namespace

Kernel compile(const ops::MatrixProduct& op, Workspace& workspace) {
  const Kernel product =
      op.groups == 1 ? multiply(op, workspace) : multiply_groups(ops::ProductGroups(op), workspace);
  return with_second_op(op, product, workspace);
}

Kernel compile(const ops::Transpose& op, Workspace& workspace) {
  PrimitiveChain chain(workspace);
  chain.add_reorder({float_layout(op.input.shape, Tag::abc), op.input},
                    {float_layout(op.input.shape, Tag::acb), op.output});
  return chain;
}

}  // namespace halay::cpu
