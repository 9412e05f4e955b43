#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize.h>

#include <sstream>
#include <string>
#include <vector>

#include "halay/base/errors.h"
#include "halay/comm/communicator.h"

// Collectives on libtorch's tensors. A tensor that is strided or on a GPU passes through a copy in
// host memory.
namespace halay::libtorch {

/// Throws InputError for a type that halay cannot reduce.
inline DataType reducible_type(torch::ScalarType type) {
  switch (type) {
    case torch::kFloat32:
      return DataType::kFloat32;
    case torch::kFloat64:
      return DataType::kFloat64;
    case torch::kFloat16:
      return DataType::kFloat16;
    case torch::kBFloat16:
      return DataType::kBfloat16;
    case torch::kInt8:
      return DataType::kInt8;
    case torch::kUInt8:
      return DataType::kUint8;
    case torch::kInt16:
      return DataType::kInt16;
    case torch::kInt32:
      return DataType::kInt32;
    case torch::kInt64:
      return DataType::kInt64;
    default:
      throw InputError(std::string("tensors of ") + c10::toString(type) + " cannot be reduced");
  }
}

/// Returns a view for any of a Communicator's calls. The tensor must outlive it.
inline BufferView view_of_tensor(const torch::Tensor& tensor) {
  if (tensor.layout() != torch::kStrided || !tensor.is_cpu() || !tensor.is_contiguous())
    throw InputError("only a dense, contiguous tensor on the CPU has a view");
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.numel(),
          reducible_type(tensor.scalar_type())};
}

/// Reduces `tensor` in place. Collective.
inline void allreduce(Communicator& group, const torch::Tensor& tensor,
                      ReduceOp op = ReduceOp::kAverage) {
  const torch::Tensor target = tensor.detach();
  const torch::Tensor work = target.cpu().contiguous();
  group.allreduce(view_of_tensor(work), op);
  if (!work.is_same(target)) target.copy_(work);
}

/// Gives the tensors, which may have any type, the values that they have on `root`. Collective.
inline void broadcast(Communicator& group, const std::vector<torch::Tensor>& tensors,
                      int root = 0) {
  for (const torch::Tensor& tensor : tensors) {
    const torch::Tensor target = tensor.detach();
    const torch::Tensor work = target.cpu().contiguous();
    group.broadcast(
        {static_cast<std::byte*>(work.data_ptr()), static_cast<std::int64_t>(work.nbytes())}, root);
    if (!work.is_same(target)) target.copy_(work);
  }
}

/// Broadcasts a module's parameters and buffers. Collective.
inline void broadcast(Communicator& group, const torch::nn::Module& module, int root = 0) {
  std::vector<torch::Tensor> tensors = module.parameters();
  for (const torch::Tensor& buffer : module.buffers()) tensors.push_back(buffer);
  std::erase_if(tensors, [](const torch::Tensor& tensor) { return !tensor.defined(); });
  broadcast(group, tensors, root);
}

/// Broadcasts an optimizer's state and options, as after only `root` has loaded them. Collective.
inline void broadcast(Communicator& group, torch::optim::Optimizer& optimizer, int root = 0) {
  std::stringstream stream;
  if (group.rank() == root) torch::save(optimizer, stream);
  std::string bytes = stream.str();
  bytes.resize(group.gather_sizes({std::ssize(bytes)}).at(root));
  group.broadcast(view_of(bytes), root);
  if (group.rank() == root) return;
  stream.str(bytes);
  // Without a device, the state would be loaded onto the GPU that the root uses.
  torch::load(optimizer, stream, optimizer.param_groups().at(0).params().at(0).device());
}

}  // namespace halay::libtorch
