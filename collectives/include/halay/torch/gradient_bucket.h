#pragma once

#include <memory>
#include <vector>

#include "halay/torch/tensors.h"

namespace halay::libtorch {

/// The gradients of some parameters of one type, side by side in memory that is fast to reduce.
class GradientBucket {
 public:
  /// Collective.
  GradientBucket(Communicator& group, std::vector<torch::Tensor> parameters)
      : parameters_(std::move(parameters)) {
    std::int64_t elements = 0;
    for (const torch::Tensor& parameter : parameters_) elements += parameter.numel();
    const torch::ScalarType type = parameters_.front().scalar_type();
    const auto memory = std::make_shared<Buffer>(group.allocate(elements, reducible_type(type)));
    view_ = memory->view();
    std::byte* next = view_.data;
    for (const torch::Tensor& parameter : parameters_) {
      // A slot becomes the parameter's gradient, which may outlive the bucket.
      slots_.push_back(torch::from_blob(
          next, parameter.sizes(), [memory](void* /*data*/) {}, type));
      next += slots_.back().nbytes();
    }
  }

  const std::vector<torch::Tensor>& parameters() const { return parameters_; }

  /// Starts to average the gradients. A parameter without one counts as zeros. Collective.
  void start(Communicator& group) {
    const torch::NoGradGuard no_graph;
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      const torch::Tensor& gradient = parameters_[index].grad();
      if (!gradient.defined()) {
        slots_[index].zero_();
      } else if (!gradient.is_same(slots_[index])) {
        slots_[index].copy_(gradient.is_sparse() ? gradient.to_dense() : gradient);
      }
    }
    Collective average;
    average.kind = Collective::Kind::kAllreduce;
    average.buffer = view_;
    average.op = ReduceOp::kAverage;
    work_ = group.start(average);
  }

  /// Waits, and gives the average to each parameter whose entry in `is_used` is not 0.
  void finish(std::span<const std::uint8_t> is_used) {
    work_.wait();
    for (std::size_t index = 0; index < slots_.size(); ++index) {
      if (is_used[index] == 0) continue;
      const torch::Tensor& parameter = parameters_[index];
      const bool fits = parameter.is_cpu() && parameter.is_contiguous();
      parameter.mutable_grad() =
          fits ? slots_[index] : torch::empty_like(parameter).copy_(slots_[index]);
    }
  }

 private:
  std::vector<torch::Tensor> parameters_;
  std::vector<torch::Tensor> slots_;
  BufferView view_;
  Work work_;
};

}  // namespace halay::libtorch
