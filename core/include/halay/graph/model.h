#pragma once

#include <memory>
#include <span>
#include <vector>

#include "halay/base/tensor.h"
#include "halay/comm/split.h"
#include "halay/data/batch.h"
#include "halay/device/device.h"
#include "halay/graph/graph.h"

namespace halay {

struct ModelOptions {
  /// This seeds the initial weights and dropout.
  std::uint64_t seed = 0;
  bool dropout = true;
  /// Each training batch is accumulated over this many passes, which divides the memory that
  /// activations need.
  std::int64_t passes = 1;
  /// Whether batch norm takes its statistics over all ranks' shares of a pass. Ranks that take
  /// local steps always use their own samples alone.
  bool sync_batch_norm = true;
  /// If this is set, large dense layers are divided by their outputs among the split's holders,
  /// which must then run every pass together on the same samples. The split outlives the model.
  const Split* split = nullptr;
  /// Reported losses are multiplied by this. For a standardised target, the square of its
  /// deviation gives them in the target's own units.
  double loss_unit = 1;
  /// Whether convolutions, matrix products and attention multiply in bfloat16. Their sums, the
  /// weights and the gradients stay float32.
  bool bf16 = false;
  /// Whether backward computes most activations again, so that they need not be kept. The bits stay
  /// the same.
  bool recompute = false;
  /// If this is above 0, it must equal `SamplerOptions::slices`, and replaces `passes`. Training
  /// then gives the same bits on any rank count and any thread count. Batch norm takes each slice's
  /// statistics.
  std::int64_t slices = 0;
  /// If this is set, each of its ranks keeps only its shards of the weights, the gradients and the
  /// optimizer's state. Every pass is then collective, also one without samples. The group outlives
  /// the model.
  Communicator* shard_among = nullptr;
};

/// One replica of a network: a graph with its weights and gradients. The device outlives it.
class Model {
 public:
  Model(Graph graph, Device& device, const ModelOptions& options = {});
  /// Move a model only before an optimizer or an evaluator refers to it.
  Model(Model&& other) noexcept;
  ~Model();

  const Graph& graph() const;
  Device& device() const;
  const ModelOptions& options() const;

  /// Returns the ranks of `group` that hold the same weights as this rank. That is all of them,
  /// unless the model is split.
  Communicator& replicas_in(Communicator& group) const;

  /// These compile batches of this size now, so that no step has to. Other sizes are compiled on
  /// first use. With slices, `samples` counts those of one slice.
  void prepare_training(std::int64_t samples);
  void prepare_evaluation(std::int64_t samples);

  /// Replaces the gradients with this rank's contribution to those of the global batch. Summed over
  /// all ranks, they are the gradients of the mean loss.
  void forward_backward(const Batch& batch);

  /// Returns the last layer's output for each sample of a batch. The batch needs no targets.
  std::vector<float> outputs(const Batch& batch);

  /// Returns the outputs for samples that lie one after another on the host. The model must have
  /// only one input.
  std::vector<float> outputs(std::span<const float> samples);

  /// These are flat arenas in the device's memory. A sharded model has only its shards.
  BufferView weights() const;
  BufferView gradients() const;

  /// Returns the weights in PyTorch's names and layouts. Those that are split or sharded are left
  /// out.
  NamedTensors state() const;

  /// Throws InputError, and changes nothing, unless `tensors` are exactly the model's. A tied
  /// tensor may come under any of its names.
  void load_state(NamedTensors tensors);

  /// This is saved with the weights.
  Metadata metadata;

  /// The rest of halay reaches the implementation here. Its header is not installed.
  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace halay
