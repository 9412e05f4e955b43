#pragma once

#include <cublas_v2.h>
#include <cudnn.h>

#include <memory>

#include "core/backends/cuda/compile.h"
#include "core/device/gpu.h"

// This header wraps the handles and descriptors of cuDNN and cuBLAS. The files named cudnn_* hold
// every use of cuDNN's legacy API, which NVIDIA has deprecated.
namespace halay::cuda {

void check(cudnnStatus_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);

/// Owns a handle of the pointer type `Handle`. Ownership is shared because kernels are copyable.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Status, class... Arguments>
Owned<Handle> create(Status (*make)(Handle*, Arguments...), Status (*destroy)(Handle),
                     std::string_view action, std::type_identity_t<Arguments>... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...), action);
  return {handle, destroy};
}

/// The cuDNN and cuBLAS handles, both bound to the compute queue's stream.
class Libraries {
 public:
  Libraries(Device& device, cudaStream_t stream, const GpuOptions& options);

  cudnnHandle_t cudnn() const { return cudnn_.get(); }
  cublasHandle_t cublas() const { return cublas_.get(); }
  const GpuOptions& options() const { return options_; }

 private:
  GpuOptions options_;
  Buffer cublas_workspace_;
  Owned<cudnnHandle_t> cudnn_;
  Owned<cublasHandle_t> cublas_;
};

using TensorDescriptor = Owned<cudnnTensorDescriptor_t>;

/// Describes an N x H x W x C or N x C tensor to cuDNN.
TensorDescriptor describe(const Shape& shape);

/// These are values for a call's `alpha` and `beta`, in result = alpha x new + beta x old. The
/// libraries read them from host memory.
inline constexpr float kOne = 1;
inline constexpr float kZero = 0;
inline const float* beta_for(ops::Write write) {
  return write == ops::Write::kAdd ? &kOne : &kZero;
}

}  // namespace halay::cuda
