#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "halay/base/data_type.h"
#include "halay/base/shape.h"

// An op is plain data that tells a back end what to compute. Tensors are dense, row-major and
// float32 unless a comment says otherwise. Images are N x H x W x C.
//
// An op with `bf16` rounds the factors of its products to bfloat16, and sums in float32. The
// planner sets that field. For a GPU it also changes the type of some tensors to bfloat16.
namespace halay::ops {

/// A tensor that an op reads or writes. Its address comes with each launch, in `Frame::slots`.
struct Operand {
  int slot = -1;
  Shape shape;
  DataType type = DataType::kFloat32;
  /// If this is above 0, rows start this many elements apart. Only the planner sets it.
  std::int64_t stride = 0;

  /// Returns false for an optional operand that is left out.
  bool present() const { return slot >= 0; }
  std::int64_t elements() const { return element_count(shape); }
  std::int64_t rows() const { return shape.front(); }
  std::int64_t row_elements() const { return elements() / rows(); }
  std::int64_t row_stride() const { return stride > 0 ? stride : row_elements(); }
  std::int64_t channels() const { return shape.back(); }
  Operand reshaped(Shape new_shape) const { return {slot, std::move(new_shape), type}; }
};

using Operands = std::vector<Operand>;
using OperandFields = std::vector<Operand*>;

/// Whether a result replaces what its operand holds, or is added to it.
enum class Write : std::uint8_t { kReplace, kAdd };

/// A square window that slides over an image.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;

  /// Returns how many positions the window has along an axis of `extent`, rounding down.
  std::int64_t positions(std::int64_t extent) const {
    return (extent + 2 * padding - size) / stride + 1;
  }
};

/// Computes a cross-correlation. `weight` is K x size x size x C, and the optional `bias` is K.
struct Convolution {
  static constexpr std::string_view kName = "convolution";
  Operand input, weight, bias, output;
  Window window;
  /// Whether a Relu follows, in the same pass over the output.
  bool relu = false;
  bool bf16 = false;
  OperandFields operands() { return {&input, &weight, &bias, &output}; }
};

struct ConvolutionInputGradient {
  static constexpr std::string_view kName = "convolution_input_gradient";
  Operand output_gradient, weight, input_gradient;
  Window window;
  /// If present, this is the output of a Relu before the convolution, and the op also applies
  /// that Relu's gradient.
  Operand gate;
  bool bf16 = false;
  OperandFields operands() { return {&output_gradient, &weight, &input_gradient, &gate}; }
};

/// `bias_gradient` is optional.
struct ConvolutionWeightGradient {
  static constexpr std::string_view kName = "convolution_weight_gradient";
  Operand input, output_gradient, weight_gradient, bias_gradient;
  Window window;
  Write write = Write::kReplace;
  bool bf16 = false;
  OperandFields operands() { return {&input, &output_gradient, &weight_gradient, &bias_gradient}; }
};

struct MaxPool {
  static constexpr std::string_view kName = "max_pool";
  Operand input, output;
  Window window;
  OperandFields operands() { return {&input, &output}; }
};

/// Each window's gradient goes to the first of its largest inputs.
struct MaxPoolGradient {
  static constexpr std::string_view kName = "max_pool_gradient";
  Operand input, output, output_gradient, input_gradient;
  Window window;
  OperandFields operands() { return {&input, &output, &output_gradient, &input_gradient}; }
};

/// A pooling window that need not be square. Padding counts towards the mean.
struct AverageWindow {
  Window rows, columns;
};

struct AveragePool {
  static constexpr std::string_view kName = "average_pool";
  Operand input, output;
  AverageWindow window;
  OperandFields operands() { return {&input, &output}; }
};

struct AveragePoolGradient {
  static constexpr std::string_view kName = "average_pool_gradient";
  Operand output_gradient, input_gradient;
  AverageWindow window;
  OperandFields operands() { return {&output_gradient, &input_gradient}; }
};

/// Enlarges images by a whole factor. Pixels repeat, or with `bilinear` they are interpolated as by
/// PyTorch without `align_corners`.
struct Upsample {
  static constexpr std::string_view kName = "upsample";
  Operand input, output;
  bool bilinear = false;
  OperandFields operands() { return {&input, &output}; }
};

struct UpsampleGradient {
  static constexpr std::string_view kName = "upsample_gradient";
  Operand output_gradient, input_gradient;
  bool bilinear = false;
  OperandFields operands() { return {&output_gradient, &input_gradient}; }
};

/// Sums over all axes but the last, which has C channels. sums[c] is the sum of `left`, sums[C + c]
/// is the sum of `left` x `right`, and sums[2C] is the count of terms in each. `sums` is float64.
struct ChannelSums {
  static constexpr std::string_view kName = "channel_sums";
  Operand left, right, sums;
  OperandFields operands() { return {&left, &right, &sums}; }
};

/// Normalises each channel by the batch's statistics, and leaves those in `mean` and
/// `inverse_deviation`. The optional `sums` are the ChannelSums of (input, input) over a larger
/// batch, whose statistics then apply.
struct BatchNorm {
  static constexpr std::string_view kName = "batch_norm";
  Operand input, scale, shift, sums, output, mean, inverse_deviation;
  double epsilon = 0;
  /// The op adds the optional `addend` to its output, and then applies a Relu if asked.
  Operand addend;
  bool relu = false;
  OperandFields operands() {
    return {&input, &scale, &shift, &sums, &output, &mean, &inverse_deviation, &addend};
  }
};

/// The optional `sums` are the ChannelSums of (output_gradient, input) over a larger batch. The
/// parameters then get the larger batch's gradients, times this batch's fraction of its rows.
struct BatchNormGradient {
  static constexpr std::string_view kName = "batch_norm_gradient";
  Operand input, scale, mean, inverse_deviation, output_gradient, sums;
  Operand input_gradient, scale_gradient, shift_gradient;
  double epsilon = 0;
  Write write = Write::kReplace;
  OperandFields operands() {
    return {&input, &scale,          &mean,           &inverse_deviation, &output_gradient,
            &sums,  &input_gradient, &scale_gradient, &shift_gradient};
  }
};

/// Computes this pass's contribution to the global batch's mean and unbiased variance: BatchNorm's
/// statistics, times `rows` x `Frame::sample_scale`. Each statistic was taken over `count` values,
/// or over the count in `sums` if those are present.
struct BatchNormShare {
  static constexpr std::string_view kName = "batch_norm_share";
  Operand mean, inverse_deviation, sums, mean_share, variance_share;
  std::int64_t rows = 0;
  std::int64_t count = 0;
  double epsilon = 0;
  Write write = Write::kReplace;
  OperandFields operands() {
    return {&mean, &inverse_deviation, &sums, &mean_share, &variance_share};
  }
};

/// Normalises each channel by the given statistics.
struct BatchNormInference {
  static constexpr std::string_view kName = "batch_norm_inference";
  Operand input, scale, shift, mean, variance, output;
  double epsilon = 0;
  OperandFields operands() { return {&input, &scale, &shift, &mean, &variance, &output}; }
};

/// product = left x right, each transposed first where asked, plus the optional `bias` in each row.
struct MatrixProduct {
  static constexpr std::string_view kName = "matrix_product";
  Operand left, right, bias, product;
  bool transpose_left = false;
  bool transpose_right = false;
  Write write = Write::kReplace;
  /// Whether `product` receives the result's Relu.
  bool relu = false;
  /// If present, this receives ActivationFunction::kGeluTanh of `product`.
  Operand gelu;
  bool bf16 = false;
  /// The op is this many independent products. Each has a block of the columns of `left`, `product`
  /// and `bias`, and of the rows of `right`. With `transpose_left` there is no bias, and each has a
  /// block of the columns of both factors, and of the rows of `product`.
  std::int64_t groups = 1;
  std::int64_t depth() const { return transpose_left ? left.shape[0] : left.shape[1] / groups; }
  OperandFields operands() { return {&left, &right, &bias, &product, &gelu}; }
};

/// Adds up the rows of a matrix.
struct SumRows {
  static constexpr std::string_view kName = "sum_rows";
  Operand input, sum;
  Write write = Write::kReplace;
  OperandFields operands() { return {&input, &sum}; }
};

/// Transposes N x A x B to N x B x A.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Operand input, output;
  OperandFields operands() { return {&input, &output}; }
};

/// Copies samples x steps rows of `width` elements, each times its sample's row of the optional
/// `factor`. It serves to reorder, join and split tensors.
struct CopyRows {
  /// Row (sample, step) starts at element offset + sample x per_sample + step x per_step +
  /// `Frame::position` x per_position.
  struct Places {
    std::int64_t offset = 0;
    std::int64_t per_sample = 0;
    std::int64_t per_step = 0;
    std::int64_t per_position = 0;
  };

  static constexpr std::string_view kName = "copy_rows";
  Operand input, factor, output;
  std::int64_t samples = 0;
  std::int64_t steps = 1;
  std::int64_t width = 0;
  Places from, to;
  Write write = Write::kReplace;
  OperandFields operands() { return {&input, &factor, &output}; }
};

/// Looks up a row of `table` for each of `ids`. They are int32, or float32 as a table's columns
/// are. An id outside the table gives NaNs.
struct Embed {
  static constexpr std::string_view kName = "embed";
  Operand ids, table, output;
  OperandFields operands() { return {&ids, &table, &output}; }
};

struct EmbedGradient {
  static constexpr std::string_view kName = "embed_gradient";
  Operand ids, output_gradient, table_gradient;
  Write write = Write::kReplace;
  OperandFields operands() { return {&ids, &output_gradient, &table_gradient}; }
};

/// Computes one step of an LSTM. `gates` is N x 4H, in the order input, forget, candidate, output,
/// and the op applies the activations to it in place. `previous_cell` is left out at the first
/// step. The optional `carried` is `hidden` times `mask`.
struct LstmCell {
  static constexpr std::string_view kName = "lstm_cell";
  Operand gates, previous_cell, mask, cell, hidden, carried;
  OperandFields operands() { return {&gates, &previous_cell, &mask, &cell, &hidden, &carried}; }
};

/// Replaces the activated `gates` with the gradients before the activations, and `cell_gradient`
/// with the gradient of the previous cell. `hidden_gradient` and `mask` are optional. Without
/// `carried_gradient` this is the last step, and `cell_gradient` is not read.
struct LstmCellGradient {
  static constexpr std::string_view kName = "lstm_cell_gradient";
  Operand gates, previous_cell, cell, mask, hidden_gradient, carried_gradient, cell_gradient;
  OperandFields operands() {
    return {&gates,           &previous_cell,    &cell,         &mask,
            &hidden_gradient, &carried_gradient, &cell_gradient};
  }
};

/// Normalises each row of the last axis, and leaves one `mean` and one `inverse_deviation` for each
/// row. Without `mean` the rows are not centred, which is RMS norm. `shift` is optional.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  Operand input, scale, shift, output, mean, inverse_deviation;
  double epsilon = 0;
  OperandFields operands() { return {&input, &scale, &shift, &output, &mean, &inverse_deviation}; }
};

/// `mean` and `shift_gradient` are optional, as in LayerNorm. `write` applies to the parameters.
struct LayerNormGradient {
  static constexpr std::string_view kName = "layer_norm_gradient";
  Operand input, scale, mean, inverse_deviation, output_gradient;
  Operand input_gradient, scale_gradient, shift_gradient;
  Write write = Write::kReplace;
  OperandFields operands() {
    return {&input,           &scale,          &mean,           &inverse_deviation,
            &output_gradient, &input_gradient, &scale_gradient, &shift_gradient};
  }
};

/// kGelu is the exact form, and kGeluTanh is the approximation that GPT-2 uses.
enum class ActivationFunction : std::uint8_t { kGelu, kGeluTanh, kSilu, kSigmoid, kTanh };

/// output = function(input), times the optional `factor`.
struct Activation {
  static constexpr std::string_view kName = "activation";
  ActivationFunction function = ActivationFunction::kGelu;
  Operand input, factor, output;
  OperandFields operands() { return {&input, &factor, &output}; }
};

/// `factor` and `factor_gradient` are both present or both left out.
struct ActivationGradient {
  static constexpr std::string_view kName = "activation_gradient";
  ActivationFunction function = ActivationFunction::kGelu;
  Operand input, factor, output_gradient, input_gradient, factor_gradient;
  OperandFields operands() {
    return {&input, &factor, &output_gradient, &input_gradient, &factor_gradient};
  }
};

/// An attention head has at most this many values.
inline constexpr std::int64_t kMostHeadSize = 256;

/// Applies rotary positions to N x T x (heads x 2F) values, where F counts the `frequencies`. In
/// each head at step t, the pair of values i and F + i turns by the angle (`Frame::position` + t) x
/// frequencies[i]. The `inverse` rotation is the backward pass.
struct Rotary {
  static constexpr std::string_view kName = "rotary";
  Operand input, output;
  std::vector<double> frequencies;
  bool inverse = false;
  OperandFields operands() { return {&input, &output}; }
};

/// Describes softmax(query x key^T x scale) x value for each head. `query` is N x T x columns, and
/// `key` and `value` are N x S x columns. The three may be one tensor.
struct AttentionInputs {
  Operand query, key, value;
  /// This is optional, and N x S. No query sees a key whose mask is 0.
  Operand mask;
  /// The heads of each tensor lie side by side from these columns on.
  std::int64_t query_column = 0;
  std::int64_t key_column = 0;
  std::int64_t value_column = 0;
  std::int64_t heads = 1;
  /// Each key and value head serves `heads` / `key_heads` neighbouring query heads.
  std::int64_t key_heads = 1;
  std::int64_t head_size = 0;
  float scale = 1;
  /// Whether query t sees only the keys up to `Frame::position` + t. Later keys are not read.
  bool causal = false;
  /// The probabilities are dropped as a Dropout op would drop them in N x heads x T x S.
  float dropout_rate = 0;
  std::uint64_t dropout_stream = 0;
  bool bf16 = false;

  std::int64_t samples() const { return query.shape[0]; }
  std::int64_t queries() const { return query.shape[1]; }
  std::int64_t keys() const { return key.shape[1]; }
};

/// `output` is N x T x (heads x head_size). `log_sum_exp` is N x heads x T, and has the logarithm
/// of each softmax's denominator. A query that sees no key gets zeros in both. No kernel stores all
/// T x S scores.
struct Attention {
  static constexpr std::string_view kName = "attention";
  AttentionInputs inputs;
  Operand output, log_sum_exp;
  OperandFields operands() {
    return {&inputs.query, &inputs.key, &inputs.value, &inputs.mask, &output, &log_sum_exp};
  }
};

/// Each gradient has its input's shape, and only the columns of the heads are written.
/// `Frame::position` is 0, and S equals T.
struct AttentionGradient {
  static constexpr std::string_view kName = "attention_gradient";
  AttentionInputs inputs;
  Operand output, log_sum_exp, output_gradient, query_gradient, key_gradient, value_gradient;
  OperandFields operands() {
    return {&inputs.query, &inputs.key,      &inputs.value,   &inputs.mask,  &output,
            &log_sum_exp,  &output_gradient, &query_gradient, &key_gradient, &value_gradient};
  }
};

/// Converts `input`, which is uint8, int32, int64 or float32, to the type of `output`, which is
/// float32 or int32. NaN and values outside 0 to 2^31 - 1 become -1 in int32, so that they are no
/// valid id. It also converts between float32 and bfloat16.
struct Cast {
  static constexpr std::string_view kName = "cast";
  Operand input, output;
  OperandFields operands() { return {&input, &output}; }
};

struct Fill {
  static constexpr std::string_view kName = "fill";
  Operand output;
  float value = 0;
  OperandFields operands() { return {&output}; }
};

/// Applies `function` element by element, for losses and layers that have no op of their own.
/// `result` may be one of the arguments.
struct Arithmetic {
  enum class Function : std::uint8_t {
    // These take `left` and `right`, or `left` and `constant` if `right` is left out.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kMinimum,
    kMaximum,
    // These take `left` alone.
    kAbs,
    kSign,
    kExp,
    kLog
  };

  static constexpr std::string_view kName = "arithmetic";
  Function function = Function::kAdd;
  Operand left, right, result;
  float constant = 0;
  OperandFields operands() { return {&left, &right, &result}; }
};

/// `sum` may be one of the terms.
struct Add {
  static constexpr std::string_view kName = "add";
  Operand left, right, sum;
  OperandFields operands() { return {&left, &right, &sum}; }
};

struct Relu {
  static constexpr std::string_view kName = "relu";
  Operand input, output;
  OperandFields operands() { return {&input, &output}; }
};

/// The optional `addend` is first added to `output_gradient`.
struct ReluGradient {
  static constexpr std::string_view kName = "relu_gradient";
  Operand output, output_gradient, input_gradient, addend;
  OperandFields operands() { return {&output, &output_gradient, &addend, &input_gradient}; }
};

/// Zeroes a fraction `rate` of the elements and scales up the rest. The mask is a function of the
/// seed, the step, `stream` and the row's place in the global batch, so none is stored: the same
/// op on the output's gradient is the backward pass. Without an `input`, it gives the mask itself.
struct Dropout {
  static constexpr std::string_view kName = "dropout";
  Operand input, output;
  float rate = 0;
  std::uint64_t stream = 0;
  OperandFields operands() { return {&input, &output}; }
};

// A loss op has one loss term for each target. It adds the terms' weighted sum to totals[0], and
// the count of right answers to totals[1]; both are float64. The optional gradient is that of the
// weighted sum, times `Frame::loss_scale`. The optional `weights` have one value for each term, or
// one for each equally long run of terms. A term of weight 0 is skipped, whatever its target holds.

/// Moves `amount` of each label's probability to all classes evenly.
struct LabelSmoothing {
  float amount = 0;
  /// If each term's weight is that of its label's class, these are all classes' weights, and are
  /// above 0. The moved part then counts with the weight of the class that it goes to, as in
  /// PyTorch.
  std::vector<float> class_weights;
};

/// Scores N x C `logits` against N int32 `labels`.
struct SoftmaxCrossEntropy {
  static constexpr std::string_view kName = "softmax_cross_entropy";
  Operand logits, labels, totals, logits_gradient, weights;
  LabelSmoothing smoothing;
  OperandFields operands() { return {&logits, &labels, &totals, &logits_gradient, &weights}; }
};

/// Scores each element of `outputs` against that of `targets`. It counts no answer as right.
struct SquaredError {
  static constexpr std::string_view kName = "squared_error";
  Operand outputs, targets, totals, outputs_gradient, weights;
  OperandFields operands() { return {&outputs, &targets, &totals, &outputs_gradient, &weights}; }
};

/// Completes a loss whose `terms` other ops have computed. `gradient` arrives with each term's
/// derivatives, in one equally long run for each term, and is scaled in place.
struct ReduceLoss {
  static constexpr std::string_view kName = "reduce_loss";
  Operand terms, totals, gradient, weights;
  OperandFields operands() { return {&terms, &totals, &gradient, &weights}; }
};

/// average = decay x average + (1 - decay) x values.
struct MovingAverage {
  static constexpr std::string_view kName = "moving_average";
  Operand values, average;
  double decay = 0;
  OperandFields operands() { return {&values, &average}; }
};

/// If an element i of `values` is NaN or infinite, lowers `first`, one float64, to `base` + i.
struct FindNonFinite {
  static constexpr std::string_view kName = "find_non_finite";
  Operand values, first;
  std::int64_t base = 0;
  OperandFields operands() { return {&values, &first}; }
};

/// Writes one float64 sum of squares for each block of `values`. All devices give the same bits.
struct SumSquares {
  static constexpr std::string_view kName = "sum_squares";
  static constexpr std::int64_t kBlockElements = 1 << 12;
  Operand values, sums;
  OperandFields operands() { return {&values, &sums}; }
};

/// Scales `values` down in place if their norm is over `max_norm`, which may be infinite. The norm
/// is the square root of the total of `sums`. The op leaves it in `norm`, and the multiplier in
/// `factor`; each is one float32. All operands but `sums` are optional.
struct ClipNorm {
  static constexpr std::string_view kName = "clip_norm";
  Operand values, sums;
  double max_norm = 0;
  Operand norm, factor;
  OperandFields operands() { return {&values, &sums, &norm, &factor}; }
};

// An update multiplies the gradients that it reads by the optional `gradient_factor`, which is one
// value. Clipping then needs no pass of its own.

/// `velocity` is present only with momentum, here and in RmsPropUpdate.
struct SgdUpdate {
  static constexpr std::string_view kName = "sgd_update";
  Operand weights, gradients, velocity;
  double momentum = 0;
  double weight_decay = 0;
  Operand gradient_factor;
  OperandFields operands() { return {&weights, &gradients, &velocity, &gradient_factor}; }
};

struct RmsPropUpdate {
  static constexpr std::string_view kName = "rmsprop_update";
  Operand weights, gradients, mean_square, velocity;
  double decay = 0;
  double epsilon = 0;
  double momentum = 0;
  double weight_decay = 0;
  Operand gradient_factor;
  OperandFields operands() {
    return {&weights, &gradients, &mean_square, &velocity, &gradient_factor};
  }
};

/// With `decoupled`, weight decay shrinks the weights directly (AdamW).
struct AdamUpdate {
  static constexpr std::string_view kName = "adam_update";
  Operand weights, gradients, mean, mean_square;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  bool decoupled = false;
  Operand gradient_factor;
  OperandFields operands() { return {&weights, &gradients, &mean, &mean_square, &gradient_factor}; }
};

using Op =
    std::variant<Convolution, ConvolutionInputGradient, ConvolutionWeightGradient, MaxPool,
                 MaxPoolGradient, AveragePool, AveragePoolGradient, Upsample, UpsampleGradient,
                 ChannelSums, BatchNorm, BatchNormGradient, BatchNormShare, BatchNormInference,
                 MatrixProduct, SumRows, Transpose, CopyRows, Embed, EmbedGradient, LstmCell,
                 LstmCellGradient, LayerNorm, LayerNormGradient, Activation, ActivationGradient,
                 Rotary, Attention, AttentionGradient, Add, Relu, ReluGradient, Dropout, Cast, Fill,
                 Arithmetic, SoftmaxCrossEntropy, SquaredError, ReduceLoss, MovingAverage,
                 FindNonFinite, SumSquares, ClipNorm, SgdUpdate, RmsPropUpdate, AdamUpdate>;

std::string_view name_of(const Op& op);

/// Returns the operands that are present.
Operands operands_of(Op op);
OperandFields fields_of(Op& op);

}  // namespace halay::ops
