#include <algorithm>
#include <array>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/fast/attention_softmax.h"
#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/fast/rows.h"
#include "core/backends/cpu/threads.h"

namespace halay::cpu {

// Attention takes one head and one block of queries at a time, and holds only that block's scores.
// A causal block stops at its last query's key, which skips the masked half. Backward computes the
// scores again.
namespace {

constexpr std::int64_t kMostQueries = 64;

/// One value for each query of a block.
using PerQuery = std::array<float, kMostQueries>;

/// What the two passes share. A head is copied out of its tensor, since rows that lie far apart map
/// to only a few cache sets. The copy's rows are padded to whole vectors.
class AttentionBlocks {
 protected:
  AttentionBlocks(const ops::AttentionInputs& inputs, std::int64_t tasks, WorkspaceClaim& claim)
      : in_(inputs),
        group_(inputs.heads / inputs.key_heads),
        width_(round_up(inputs.head_size, vector_lanes())),
        // In a short causal sequence, smaller blocks compute fewer masked scores.
        block_(inputs.causal && inputs.queries() <= 2 * kMostQueries ? kMostQueries / 2
                                                                     : kMostQueries),
        tasks_(tasks),
        workers_(std::min<std::int64_t>(thread_count(), tasks)),
        keys_(claim, workers_, inputs.keys() * width_),
        values_(claim, workers_, inputs.keys() * width_),
        queries_(claim, workers_, block_ * width_),
        result_(claim, workers_, block_ * width_),
        packed_(claim, workers_, block_ * width_),
        scores_(claim, workers_, block_ * inputs.keys()) {}

  /// Returns the rows of one head of one sample, from step `first` on.
  Rows head_of(const ops::Operand& tensor, std::int64_t column, std::int64_t sample,
               std::int64_t head, const Frame& frame, std::int64_t first = 0) const {
    const std::int64_t stride = tensor.channels();
    return {frame.at(tensor) + (sample * tensor.shape[1] + first) * stride + column +
                head * in_.head_size,
            stride};
  }

  /// Returns how many keys the queries before step `end` can see.
  std::int64_t keys_before(std::int64_t end, const Frame& frame) const {
    return in_.causal ? std::min(frame.position + end, in_.keys()) : in_.keys();
  }

  /// Copies rows of a head into `copy`, times `factor`. The padding is zeroed.
  void gather(Rows head, std::int64_t rows, float* copy, float factor = 1) const {
    if (width_ > in_.head_size) std::fill_n(copy, rows * width_, 0.0F);
    copy_rows(head, {copy, width_}, rows, in_.head_size, factor);
  }

  void gather_keys(std::int64_t worker, std::int64_t sample, std::int64_t key_head,
                   const Frame& frame) const {
    const std::int64_t keys = keys_before(in_.queries(), frame);
    gather(head_of(in_.key, in_.key_column, sample, key_head, frame), keys, keys_[worker]);
    gather(head_of(in_.value, in_.value_column, sample, key_head, frame), keys, values_[worker]);
  }

  /// Computes `result` = `by_key` x `by_query`^T, with a row for each key and a column for each
  /// query.
  void multiply_by_queries(std::int64_t worker, const ScoreBlock& block, const float* by_key,
                           float* by_query, std::int64_t queries, float* result) const {
    std::fill(by_query + queries * width_, by_query + block.columns * width_, 0.0F);
    pack(Matrix{by_query, width_}.transposed(), in_.head_size, block.columns, packed_[worker]);
    Product{block.keys,        block.columns, in_.head_size, {by_key, width_},
            {packed_[worker]}, result,        block.columns}
        .run();
  }

  /// Leaves `weights`^T x `by_key` in the worker's result, with a row for each query.
  void sum_over_keys(std::int64_t worker, const ScoreBlock& block, const float* weights,
                     std::int64_t queries, const float* by_key) const {
    Product{
        queries,          width_,          block.keys, Matrix{weights, block.columns}.transposed(),
        {by_key, width_}, result_[worker], width_}
        .run();
  }

  /// Computes the scores of some queries, and leaves the scaled queries in the worker's copy.
  ScoreBlock score(std::int64_t worker, std::int64_t sample, std::int64_t head, Range steps,
                   const Frame& frame) const {
    const ScoreBlock block{
        .scores = scores_[worker],
        .keys = keys_before(steps.end, frame),
        .columns = round_up(steps.size(), vector_lanes()),
        .diagonal = in_.causal ? frame.position + steps.begin : in_.keys(),
        .mask = in_.mask.present() ? frame.at(in_.mask) + sample * in_.keys() : nullptr,
        .dropout_rate = in_.dropout_rate,
        .dropout_key =
            kernels::dropout_keys(frame, in_.dropout_stream).bits(frame.first_sample + sample),
        .first_element = (head * in_.queries() + steps.begin) * in_.keys(),
        .per_query = in_.keys()};
    gather(head_of(in_.query, in_.query_column, sample, head, frame, steps.begin), steps.size(),
           queries_[worker], in_.scale);
    multiply_by_queries(worker, block, keys_[worker], queries_[worker], steps.size(), block.scores);
    return block;
  }

  template <class Body>
  void for_each_query_block(const Body& body) const {
    for (std::int64_t first = 0; first < in_.queries(); first += block_)
      body(Range{first, std::min(first + block_, in_.queries())});
  }

  ops::AttentionInputs in_;
  /// The count of query heads that share a key head.
  std::int64_t group_;
  std::int64_t width_;
  std::int64_t block_;
  std::int64_t tasks_;
  std::int64_t workers_;
  WorkerScratch keys_, values_, queries_, result_, packed_, scores_;
};

class AttentionForward : AttentionBlocks {
 public:
  AttentionForward(const ops::Attention& op, WorkspaceClaim claim)
      : AttentionBlocks(op.inputs, op.inputs.samples() * op.inputs.heads, claim),
        output_(op.output),
        log_sum_exp_(op.log_sum_exp) {}

  void operator()(const Frame& frame) const {
    for_each_share(tasks_, workers_, [&](std::int64_t worker, Range tasks) {
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        const std::int64_t sample = task / in_.heads;
        const std::int64_t head = task % in_.heads;
        if (task == tasks.begin || head % group_ == 0)
          gather_keys(worker, sample, head / group_, frame);
        for_each_query_block([&](Range steps) { attend(worker, sample, head, steps, frame); });
      }
    });
  }

 private:
  void attend(std::int64_t worker, std::int64_t sample, std::int64_t head, Range steps,
              const Frame& frame) const {
    const ScoreBlock block = score(worker, sample, head, steps, frame);
    PerQuery logarithms{};
    PerQuery factors{};
    softmax_terms(block, logarithms.data(), factors.data());
    std::copy_n(logarithms.begin(), steps.size(),
                frame.at(log_sum_exp_) + (sample * in_.heads + head) * in_.queries() + steps.begin);
    sum_over_keys(worker, block, block.scores, steps.size(), values_[worker]);
    copy_rows({result_[worker], width_}, head_of(output_, 0, sample, head, frame, steps.begin),
              steps.size(), in_.head_size, 1, factors.data());
  }

  ops::Operand output_;
  ops::Operand log_sum_exp_;
};

/// One worker takes all queries of a key head, so the keys' gradients are summed in a fixed order.
class AttentionBackward : AttentionBlocks {
 public:
  AttentionBackward(const ops::AttentionGradient& op, WorkspaceClaim claim)
      : AttentionBlocks(op.inputs, op.inputs.samples() * op.inputs.key_heads, claim),
        op_(op),
        key_sums_(claim, workers_, in_.keys() * width_),
        value_sums_(claim, workers_, in_.keys() * width_),
        above_(claim, workers_, block_ * width_),
        score_gradients_(claim, workers_, block_ * in_.keys()) {}

  void operator()(const Frame& frame) const {
    for_each_block_stealing(tasks_, 1, workers_, [&](std::int64_t worker, Range task) {
      const std::int64_t sample = task.begin / in_.key_heads;
      const std::int64_t key_head = task.begin % in_.key_heads;
      gather_keys(worker, sample, key_head, frame);
      std::fill_n(key_sums_[worker], in_.keys() * width_, 0.0F);
      std::fill_n(value_sums_[worker], in_.keys() * width_, 0.0F);
      for (std::int64_t head = key_head * group_; head < (key_head + 1) * group_; ++head)
        for_each_query_block(
            [&](Range steps) { differentiate(worker, sample, head, steps, frame); });
      copy_rows({key_sums_[worker], width_},
                head_of(op_.key_gradient, in_.key_column, sample, key_head, frame), in_.keys(),
                in_.head_size);
      copy_rows({value_sums_[worker], width_},
                head_of(op_.value_gradient, in_.value_column, sample, key_head, frame), in_.keys(),
                in_.head_size);
    });
  }

 private:
  void differentiate(std::int64_t worker, std::int64_t sample, std::int64_t head, Range steps,
                     const Frame& frame) const {
    const ScoreBlock block = score(worker, sample, head, steps, frame);
    float* const above = above_[worker];
    float* const gradients = score_gradients_[worker];
    gather(head_of(op_.output_gradient, 0, sample, head, frame, steps.begin), steps.size(), above);
    multiply_by_queries(worker, block, values_[worker], above, steps.size(), gradients);

    PerQuery logarithms{};
    PerQuery dots{};
    std::copy_n(
        frame.at(op_.log_sum_exp) + (sample * in_.heads + head) * in_.queries() + steps.begin,
        steps.size(), logarithms.begin());
    dot_rows({above, width_}, head_of(op_.output, 0, sample, head, frame, steps.begin),
             steps.size(), in_.head_size, dots.data());
    softmax_gradients(block, logarithms.data(), dots.data(), gradients);

    const auto add_over_queries = [&](const float* weights, const float* by_query, float* sums) {
      Product{block.keys,         width_, steps.size(), {weights, block.columns},
              {by_query, width_}, sums,   width_,       {sums, width_}}
          .run();
    };
    add_over_queries(block.scores, above, value_sums_[worker]);
    add_over_queries(gradients, queries_[worker], key_sums_[worker]);
    sum_over_keys(worker, block, gradients, steps.size(), keys_[worker]);
    copy_rows({result_[worker], width_},
              head_of(op_.query_gradient, in_.query_column, sample, head, frame, steps.begin),
              steps.size(), in_.head_size, in_.scale);
  }

  ops::AttentionGradient op_;
  WorkerScratch key_sums_, value_sums_, above_, score_gradients_;
};

}  // namespace

Kernel compile(const ops::Attention& op, Workspace& workspace) {
  return AttentionForward(op, WorkspaceClaim(workspace));
}

Kernel compile(const ops::AttentionGradient& op, Workspace& workspace) {
  return AttentionBackward(op, WorkspaceClaim(workspace));
}

}  // namespace halay::cpu
