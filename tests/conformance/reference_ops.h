#pragma once

#include <algorithm>

#include "tests/conformance/reference.h"

namespace halay::test::reference {

using Index = std::int64_t;

struct Call {
  const Tensors& tensors;
  const Frame& frame;

  /// Returns the operand's data, or null if the operand is absent.
  double* operator[](const ops::Operand& operand) const {
    return operand.present() ? tensors.at(operand.slot) : nullptr;
  }

  /// Returns the data of an output for the op to add to. With kReplace, it is zeroed first.
  double* result(const ops::Operand& operand, ops::Write write = ops::Write::kReplace) const {
    double* values = (*this)[operand];
    if (values != nullptr && write == ops::Write::kReplace) {
      std::fill_n(values, operand.elements(), 0.0);
    }
    return values;
  }
};

/// Returns whether dropout drops an element of a sample.
bool dropped(const Frame& frame, std::uint64_t stream, Index sample, Index element, float rate);

// reference_spatial.cpp
void compute(const ops::Convolution& op, const Call& call);
void compute(const ops::ConvolutionInputGradient& op, const Call& call);
void compute(const ops::ConvolutionWeightGradient& op, const Call& call);
void compute(const ops::MaxPool& op, const Call& call);
void compute(const ops::MaxPoolGradient& op, const Call& call);
void compute(const ops::AveragePool& op, const Call& call);
void compute(const ops::AveragePoolGradient& op, const Call& call);
void compute(const ops::Upsample& op, const Call& call);
void compute(const ops::UpsampleGradient& op, const Call& call);

// reference_sequence.cpp
void compute(const ops::CopyRows& op, const Call& call);
void compute(const ops::Embed& op, const Call& call);
void compute(const ops::EmbedGradient& op, const Call& call);
void compute(const ops::LstmCell& op, const Call& call);
void compute(const ops::LstmCellGradient& op, const Call& call);

// reference_transformer.cpp
void compute(const ops::LayerNorm& op, const Call& call);
void compute(const ops::LayerNormGradient& op, const Call& call);
void compute(const ops::Activation& op, const Call& call);
void compute(const ops::ActivationGradient& op, const Call& call);
void compute(const ops::Rotary& op, const Call& call);
void compute(const ops::Attention& op, const Call& call);
void compute(const ops::AttentionGradient& op, const Call& call);

// reference_batch_norm.cpp
void compute(const ops::ChannelSums& op, const Call& call);
void compute(const ops::BatchNorm& op, const Call& call);
void compute(const ops::BatchNormGradient& op, const Call& call);
void compute(const ops::BatchNormShare& op, const Call& call);
void compute(const ops::BatchNormInference& op, const Call& call);

// reference_updates.cpp
void compute(const ops::SumSquares& op, const Call& call);
void compute(const ops::ClipNorm& op, const Call& call);
void compute(const ops::SgdUpdate& op, const Call& call);
void compute(const ops::RmsPropUpdate& op, const Call& call);
void compute(const ops::AdamUpdate& op, const Call& call);

}  // namespace halay::test::reference
