#pragma once

#include <memory>

#include "halay/comm/split.h"
#include "halay/data/batch.h"
#include "halay/graph/backward_listener.h"
#include "halay/graph/parameters.h"

namespace halay {

class Program;
struct PassSpec;

struct ModelOptions {
  /// For the initial weights and for dropout.
  std::uint64_t seed = 0;
  bool dropout = true;
  /// Takes each training batch in this many passes, which divides the memory for activations.
  std::int64_t passes = 1;
  /// Batch norm takes its statistics over all ranks' shares of a pass, not over each alone.
  /// Ranks that take steps on their own always keep to their own.
  bool sync_batch_norm = true;
  /// If set, large dense layers are divided by their outputs among its holders, which must then
  /// run every pass together on the same samples. It outlives the model.
  const Split* split = nullptr;
  /// Multiplies the losses that are reported. For a standardised target, the square of its
  /// deviation gives them in the target's own units.
  double loss_unit = 1;
};

/// One replica: a graph with its weights and gradients, on a device that outlives it.
class Model {
 public:
  /// The elements of a totals buffer, in float64: the sum of the losses, and the right answers.
  static constexpr std::int64_t kTotals = 2;

  Model(Graph graph, Device& device, const ModelOptions& options = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  const Graph& graph() const { return graph_; }
  /// Internal.
  const ParameterLayout& layout() const { return layout_; }
  Device& device() const { return device_; }
  const ModelOptions& options() const { return options_; }
  /// Those of `group`, which has all ranks, that hold the same weights as this one.
  Communicator& replicas_in(Communicator& group) const {
    return options_.split != nullptr ? options_.split->replicas() : group;
  }

  /// Plans batches of this size now, so that no step has to. Other sizes are planned on first use.
  void prepare_training(std::int64_t samples);
  void prepare_evaluation(std::int64_t samples);

  /// Replaces `gradients` and `totals` with this share's part of the global batch's. Summed over
  /// all ranks, the gradients are those of the mean loss.
  void forward_backward(const Batch& batch);

  /// Adds the batch's score, without dropout, to `totals` on the device. Returns the last
  /// layer's output, which lies there until the next pass.
  BufferView evaluate(const Batch& batch, BufferView totals);

  /// The last layer's output for each sample of a batch that is not empty, on the host. Labels are
  /// not read.
  std::vector<float> outputs(const Batch& batch);
  /// The same for samples that lie on the host, one after another.
  std::vector<float> outputs(std::span<const float> samples);

  BufferView weights() const { return weights_.view(); }
  BufferView gradients() const { return gradients_.view(); }
  BufferView totals() const { return totals_.view(); }

  /// The weights in PyTorch's names and layouts, but for those of split layers.
  NamedTensors state() const;
  /// Throws InputError, and changes nothing, unless `tensors` are exactly the model's.
  void load_state(NamedTensors tensors);

  /// Saved with the weights.
  Metadata metadata;

  // Internal, from here on.

  /// The part of `metadata` that came with the weights that were loaded last.
  Metadata loaded_metadata;

  /// Keeps the gradients in `arena` from now on, which is zeroed and as large. Only without a
  /// listener.
  void move_gradients(Buffer arena);

  /// Multiplies later gradients, for ranks that each step by their own.
  void scale_gradients(float factor) { gradient_scale_ = factor; }
  /// At most one listener; null removes it.
  void set_listener(BackwardListener* listener);

 private:
  struct Compiled;

  void require_no_listener() const;
  void check(const Batch& batch) const;
  Program& training_program(Range rows);
  Program& program_for(const PassSpec& pass);
  void run(Program& program, const Batch& batch, const PassShare& pass, BufferView totals,
           BackwardListener* listener = nullptr, bool last = false);
  BufferView spare_inputs(std::int64_t elements);
  /// What PyTorch's state has beside the parameters.
  NamedTensors extra_state() const;

  Graph graph_;
  ParameterLayout layout_;
  Device& device_;
  ModelOptions options_;
  Buffer weights_;
  Buffer gradients_;
  Buffer totals_;
  std::unique_ptr<Compiled> compiled_;
  BackwardListener* listener_ = nullptr;
  std::int64_t batches_tracked_ = 0;
  float gradient_scale_ = 1;
};

}  // namespace halay
