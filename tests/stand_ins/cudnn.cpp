#include "tests/stand_ins/views.h"

namespace halay::stand_in {

void check_real_cudnn(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS,
          std::string("the real cuDNN says ") + cudnnGetErrorString(status));
}

View::View(cudnnTensorDescriptor_t descriptor, const void* values, const char* name)
    : data(static_cast<float*>(const_cast<void*>(values))) {
  cudnnDataType_t type{};
  int axes = 0;
  check_real_cudnn(
      cudnnGetTensorNdDescriptor(descriptor, 4, &type, &axes, size.data(), stride.data()));
  require(type == CUDNN_DATA_FLOAT && axes == 4, "only float32 tensors of 4 axes have a stand-in");
  require_device(values, 4 * elements(), name);
}

View::View(cudnnFilterDescriptor_t descriptor, const void* values, const char* name)
    : data(static_cast<float*>(const_cast<void*>(values))) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int axes = 0;
  check_real_cudnn(cudnnGetFilterNdDescriptor(descriptor, 4, &type, &format, &axes, size.data()));
  require(type == CUDNN_DATA_FLOAT && axes == 4, "only float32 filters of 4 axes have a stand-in");
  const int all = size[1] * size[2] * size[3];
  stride = format == CUDNN_TENSOR_NHWC ? std::array{all, 1, size[3] * size[1], size[1]}
                                       : std::array{all, size[2] * size[3], size[3], 1};
  require_device(values, 4 * elements(), name);
}

void Blend::into(const View& result, const std::vector<double>& values) const {
  for (Index i = 0; i < result.elements(); ++i) {
    result.data[i] =
        static_cast<float>(alpha * values[i] + (beta == 0 ? 0 : beta * result.data[i]));
  }
}

}  // namespace halay::stand_in

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  halay::stand_in::require(halay::stand_in::current_gpu() >= 0,
                           "cudnnCreate came before cudaSetDevice");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}
