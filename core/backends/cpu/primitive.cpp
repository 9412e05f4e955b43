#include "core/backends/cpu/primitive.h"

#include "core/backends/cpu/threads.h"

namespace halay::cpu {

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

Layout float_layout(const Shape& extents, Tag tag) {
  return {extents, dnnl::memory::data_type::f32, tag};
}

Layout factor_layout(const Shape& extents, Tag tag, bool bf16) {
  return bf16 ? Layout(extents, dnnl::memory::data_type::bf16, tag) : float_layout(extents, tag);
}

dnnl::primitive_attr attributes(ops::Write write) {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (write == ops::Write::kAdd) {
    dnnl::post_ops afterwards;
    afterwards.append_sum();
    result.set_post_ops(afterwards);
  }
  return result;
}

void PrimitiveChain::add(const dnnl::primitive_desc_base& description,
                         std::vector<std::pair<int, PrimitiveArgument>> arguments) {
  arguments.emplace_back(DNNL_ARG_SCRATCHPAD, scratch(description.scratchpad_desc()));
  std::erase_if(arguments, [](const auto& entry) { return entry.second.layout.get_size() == 0; });
  Step step{.primitive = dnnl::primitive(description.get()), .arguments = std::move(arguments)};
  for (const auto& [key, tensor] : step.arguments) {
    step.memories.emplace(key, dnnl::memory(tensor.layout, engine(), DNNL_MEMORY_NONE));
  }
  steps_.push_back(std::move(step));
}

void PrimitiveChain::add_reorder(const PrimitiveArgument& from, const PrimitiveArgument& to,
                                 ops::Write write) {
  add(dnnl::reorder::primitive_desc(engine(), from.layout, engine(), to.layout, attributes(write)),
      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

PrimitiveArgument PrimitiveChain::in_layout(const PrimitiveArgument& tensor, const Layout& layout) {
  if (tensor.layout == layout) return tensor;
  PrimitiveArgument copy = scratch(layout);
  add_reorder(tensor, copy);
  return copy;
}

void PrimitiveChain::operator()(const Frame& frame) {
  // Before version 3.11.2, oneDNN's float32 products move the stack pointer to a block on the heap.
  // A signal handler that runs then overwrites the memory below that block.
  const BlockSignals blocked;
  for (Step& step : steps_) {
    for (const auto& [key, tensor] : step.arguments) {
      const auto* operand = std::get_if<ops::Operand>(&tensor.place);
      step.memories.at(key).set_data_handle(operand != nullptr
                                                ? frame.at<std::byte>(*operand)
                                                : std::get<Scratch<std::byte>>(tensor.place).get());
    }
    step.primitive.execute(stream_, step.memories);
  }
  stream_.wait();
}

Kernel plan_primitives(const std::function<Kernel()>& plan) {
  if (!is_for_any_threads()) return plan();
  const ComputeScope planning(1);
  return [kernel = plan()](const Frame& frame) {
    const ComputeScope running(1);
    kernel(frame);
  };
}

}  // namespace halay::cpu
