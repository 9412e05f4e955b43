#pragma once

#include "core/backends/cuda/compile.h"

// These copies give cuDNN an operand in another type or shape.
namespace halay::cuda {

/// A row-major matrix of float32 or bfloat16 on the device.
struct DenseMatrix {
  void* data;
  DataType type;
  std::int64_t rows;
  std::int64_t columns;
};

/// Copies or adds `from` to `to`. Rows and columns that `from` lacks count as zeros, and those that
/// `to` lacks are dropped.
void copy_matrix(const DenseMatrix& from, const DenseMatrix& to, ops::Write write,
                 cudaStream_t stream);

/// Fills each row of `patches` with the values under one position of the window, and then with
/// zeros. Both tensors are bfloat16, and a row starts at a multiple of 16 bytes.
void copy_patches(const void* images, const Shape& shape, const ops::Window& window,
                  const DenseMatrix& patches, cudaStream_t stream);

}  // namespace halay::cuda
