#pragma once

#include "halay/graph/layer.h"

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

struct LstmOptions {
  /// In each direction.
  std::int64_t hidden = 0;
  bool bidirectional = false;
  /// Gives only each direction's last state, instead of every step's.
  bool last_only = false;
  /// Each mask stays the same over a sample's steps.
  double input_dropout = 0;
  double recurrent_dropout = 0;
};

LayerPointer convolution(const ConvolutionOptions& options);
LayerPointer max_pool(const PoolOptions& options);
/// Padding counts towards the mean.
LayerPointer average_pool(const PoolOptions& options);
/// The mean of each channel, as one axis.
LayerPointer global_average_pool();
/// Over the last axis, as PyTorch's with its defaults.
LayerPointer batch_norm();
/// To one axis. An image's values come channel by channel, as in PyTorch.
LayerPointer flatten();
LayerPointer dense(std::int64_t outputs);
LayerPointer relu();
/// Drops a share `rate` of the values while training.
LayerPointer dropout(double rate);
/// The sum of two inputs of one shape.
LayerPointer add();
/// Joins its inputs along their last axis.
LayerPointer concatenate();
/// From a sample's ids, whole numbers below `words`, to steps x `width`. It starts with variance 1.
LayerPointer embedding(std::int64_t words, std::int64_t width);
/// Takes steps x features. The forget gate's bias starts as 1.
LayerPointer lstm(const LstmOptions& options);

}  // namespace halay::layers
