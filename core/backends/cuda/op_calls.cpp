#include "core/backends/cuda/op_calls.h"

#include <atomic>
#include <bit>

namespace halay::cuda {
namespace {

template <class... Ops>
bool is_one_of(const ops::Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

/// The list names the ops that read no such value, so that a new op is right without an entry.
bool may_read_step_values(const ops::Op& op) {
  using namespace ops;
  if (const auto* attention = std::get_if<Attention>(&op))
    return attention->inputs.dropout_rate > 0;
  if (const auto* gradient = std::get_if<AttentionGradient>(&op))
    return gradient->inputs.dropout_rate > 0;
  return !is_one_of<Convolution, ConvolutionInputGradient, ConvolutionWeightGradient, MaxPool,
                    MaxPoolGradient, AveragePool, AveragePoolGradient, Upsample, UpsampleGradient,
                    ChannelSums, BatchNorm, BatchNormGradient, BatchNormInference, MatrixProduct,
                    SumRows, Transpose, CopyRows, Embed, EmbedGradient, LstmCell, LstmCellGradient,
                    LayerNorm, LayerNormGradient, Activation, ActivationGradient, Rotary, Add, Relu,
                    ReluGradient, Cast, Fill, Arithmetic, MovingAverage, FindNonFinite, SumSquares,
                    ClipNorm>(op);
}

std::uintptr_t next_number() {
  static std::atomic<std::uintptr_t> count;
  return ++count;
}

}  // namespace

CompiledOp::CompiledOp(const ops::Op& op, Kernel compiled)
    : kernel(std::move(compiled)),
      number(next_number()),
      reads_step_values(may_read_step_values(op)) {
  for (const ops::Operand& operand : ops::operands_of(op)) slots.push_back(operand.slot);
}

void OpCalls::add(const std::shared_ptr<CompiledOp>& op, const Frame& frame) {
  key_.push_back(op->number);
  key_.push_back(static_cast<std::uintptr_t>(frame.position));
  calls_.push_back({op, frame, key_.size()});
  for (const int slot : op->slots) key_.push_back(std::bit_cast<std::uintptr_t>(frame.slots[slot]));
  if (addresses_.size() < frame.slots.size()) addresses_.resize(frame.slots.size());
}

void OpCalls::run(std::size_t call) {
  auto& [op, frame, first_address] = calls_[call];
  for (std::size_t index = 0; index < op->slots.size(); ++index)
    addresses_[op->slots[index]] = std::bit_cast<std::byte*>(key_[first_address + index]);
  frame.slots = addresses_;
  op->kernel(frame);
}

}  // namespace halay::cuda
