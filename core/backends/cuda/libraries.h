#pragma once

#include <cublas_v2.h>
#include <cudnn.h>

#include <memory>

#include "core/backends/cuda/compile.h"
#include "core/device/gpu.h"

// Handles and descriptors of cuDNN and cuBLAS. The files named cudnn_* hold every use of cuDNN's
// legacy API, which NVIDIA has deprecated.
namespace halay::cuda {

void check(cudnnStatus_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);

/// Owns a handle of the pointer type `Handle`. Shared, since kernels are copyable.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Status, class... Arguments>
Owned<Handle> create(Status (*make)(Handle*, Arguments...), Status (*destroy)(Handle),
                     std::string_view action, std::type_identity_t<Arguments>... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...), action);
  return {handle, destroy};
}

/// Both libraries, set to work on the compute queue.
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

/// Both libraries take `int`. Throws InputError for more.
int as_int(std::int64_t size);

using TensorDescriptor = Owned<cudnnTensorDescriptor_t>;

/// An N x H x W x C or N x C tensor.
TensorDescriptor describe(const Shape& shape);

/// The `alpha` and `beta` of a call: result = alpha x new + beta x old. They are read on the host.
inline constexpr float kOne = 1;
inline constexpr float kZero = 0;
inline const float* beta_for(ops::Write write) {
  return write == ops::Write::kAdd ? &kOne : &kZero;
}

}  // namespace halay::cuda
