#pragma once

#include "halay/graph/layer.h"

// The built-in layers. Images are height x width x channels. Weights start Glorot-uniform and
// biases at zero.
namespace halay::layers {

struct ConvolutionOptions {
  std::int64_t channels = 0;
  std::int64_t size = 3;
  std::int64_t stride = 1;
  /// This many zeros are added on each side.
  std::int64_t padding = 0;
  bool bias = true;
};

struct TransposedConvolutionOptions {
  std::int64_t channels = 0;
  std::int64_t size = 2;
  std::int64_t stride = 2;
  /// This many pixels are cut from each side of the output.
  std::int64_t padding = 0;
  /// This many, fewer than `stride`, are then put back at the bottom and at the right.
  std::int64_t output_padding = 0;
  bool bias = true;
};

struct Convolution1dOptions {
  std::int64_t channels = 0;
  std::int64_t size = 3;
  std::int64_t stride = 1;
  /// This many zeros are added at each end.
  std::int64_t padding = 0;
  /// The distance between two of the window's steps.
  std::int64_t dilation = 1;
  bool bias = true;
};

struct PoolOptions {
  std::int64_t size = 2;
  /// A stride of 0 means `size`.
  std::int64_t stride = 0;
  std::int64_t padding = 0;
};

struct LstmOptions {
  /// The size of the state in each direction.
  std::int64_t hidden = 0;
  bool bidirectional = false;
  /// Whether the output is only each direction's last state, and not that of every step.
  bool last_only = false;
  /// Each dropout mask stays the same over a sample's steps.
  double input_dropout = 0;
  double recurrent_dropout = 0;
};

struct DenseOptions {
  std::int64_t outputs = 0;
  bool bias = true;
  /// Whether the weight is inputs x outputs, as in GPT-2's files.
  bool transposed = false;
  /// If this is above 0, the weights start close to normal with this deviation.
  double initial_deviation = 0;
};

LayerPointer convolution(const ConvolutionOptions& options);
LayerPointer transposed_convolution(const TransposedConvolutionOptions& options);

/// Takes steps x features.
LayerPointer convolution_1d(const Convolution1dOptions& options);

/// Enlarges an image. Its pixels repeat, unless they are interpolated.
LayerPointer upsample(std::int64_t factor, bool bilinear = false);

LayerPointer max_pool(const PoolOptions& options);
/// Padding counts towards the mean.
LayerPointer average_pool(const PoolOptions& options);
/// Gives the mean of each channel of an image, or of each feature of a sequence.
LayerPointer global_average_pool();
/// Normalises each channel of the last axis, with PyTorch's defaults.
LayerPointer batch_norm();
/// Flattens a sample to one axis. An image's values come channel by channel, as in PyTorch.
LayerPointer flatten();

/// Gives a sample another shape, and keeps its values in their order. One extent may be -1, for
/// whatever is left.
LayerPointer reshape(Shape shape);
/// Acts on the last axis of an input of any shape, as PyTorch's Linear does.
LayerPointer dense(std::int64_t outputs);
LayerPointer dense(const DenseOptions& options);
LayerPointer relu();
LayerPointer sigmoid();
LayerPointer tanh();
/// Drops a fraction `rate` of the values while training.
LayerPointer dropout(double rate);
/// Adds two inputs of one shape.
LayerPointer add();
/// Joins its inputs along their last axis.
LayerPointer concatenate();
/// Looks up `width` values for each id of its input, which is below `words`. The table starts
/// uniform with variance 1, or close to normal if `initial_deviation` is above 0.
LayerPointer embedding(std::int64_t words, std::int64_t width, double initial_deviation = 0);
/// Takes steps x features. The forget gate's bias starts as 1.
LayerPointer lstm(const LstmOptions& options);

}  // namespace halay::layers
