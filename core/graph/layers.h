#pragma once

#include "core/graph/layer.h"

// The built-in layers. Images are height x width x channels. Weights start Glorot-uniform and
// biases at zero.
namespace halay::layers {

struct ConvolutionOptions {
  std::int64_t channels = 0;
  std::int64_t size = 3;
  std::int64_t stride = 1;
  /// Zeros on each side.
  std::int64_t padding = 0;
  bool bias = true;
};

struct PoolOptions {
  std::int64_t size = 2;
  /// 0 means `size`.
  std::int64_t stride = 0;
  std::int64_t padding = 0;
};

LayerPointer convolution(const ConvolutionOptions& options);
LayerPointer max_pool(const PoolOptions& options);
/// To one axis. An image's values come channel by channel, as in PyTorch.
LayerPointer flatten();
LayerPointer dense(std::int64_t outputs);
LayerPointer relu();
/// Drops a share `rate` of the values while training.
LayerPointer dropout(double rate);
/// The sum of two inputs of one shape.
LayerPointer add();

}  // namespace halay::layers
