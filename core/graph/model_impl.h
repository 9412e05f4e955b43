#pragma once

#include <deque>
#include <map>

#include "core/device/workspace.h"
#include "core/graph/batch_binding.h"
#include "core/graph/program.h"
#include "halay/graph/model.h"

namespace halay {

/// Holds a model's arenas, and compiles and runs its passes.
class Model::Impl {
 public:
  /// A totals buffer has this many float64: the sum of the losses, and the count of right answers.
  static constexpr std::int64_t kTotals = 2;

  Impl(Graph graph, Device& device, const ModelOptions& options);

  const Graph& graph() const { return graph_; }
  const LossSpec& loss() const { return loss_; }
  const ParameterLayout& layout() const { return layout_; }
  Device& device() const { return device_; }
  const ModelOptions& options() const { return options_; }
  ParameterStore& parameters() { return parameters_; }
  /// Returns whether the ranks sum the gradients of every pass, and not only those of the whole
  /// step.
  bool sums_every_pass() const { return options_.slices > 0 || parameters_.is_sharded(); }
  /// `forward_backward` leaves this rank's totals here. Each slice has its own.
  BufferView totals() const { return totals_.view(); }

  void prepare_training(std::int64_t samples);
  void prepare_evaluation(std::int64_t samples);
  void forward_backward(const Batch& batch);
  std::vector<float> outputs(const Batch& batch);
  std::vector<float> outputs(std::span<const float> samples);

  /// Scores a batch without dropout, and adds to `totals` on the device. Returns the last layer's
  /// output, which stays on the device until the next pass. It is empty for a language model, whose
  /// logits are never held at once.
  BufferView evaluate(const Batch& batch, BufferView totals);

  /// Gives a sharded model's weights to the other ranks' `evaluate`, in place of calling it.
  void join_evaluation();

  /// Compiles a pass, and makes `activations` large enough for it.
  Program compile(PassSpec pass, Workspace& activations);

  /// Combines totals on the host with the counts that they were summed over. Several totals are
  /// added in their order.
  Score score_of(std::span<const double> totals, const BatchCounts& counts) const;

  /// Throws InputError if the model has a listener, and so an optimizer.
  void require_no_listener() const;

  /// A model has at most one listener. Null removes it.
  void set_listener(BackwardListener* listener);

  /// The count of training batches so far, which PyTorch saves as batch norm's num_batches_tracked.
  std::int64_t batches_tracked = 0;
  /// A frozen batch norm keeps the count that it was loaded with. These are by the tensor's name.
  std::map<std::string, std::int64_t> frozen_batches;
  /// The entries of `Model::metadata` that came with the weights that were loaded last.
  Metadata loaded_metadata;

 private:
  BatchBinding bind(const Batch& batch, const LossSpec* loss) const;
  GradientScales begin_step(const Batch& batch);
  Frame frame_for(const Batch& batch) const {
    return {.seed = options_.seed, .step = batch.step, .first_sample = batch.first_sample};
  }
  std::vector<PassShare> passes_of(const Batch& batch) const;
  /// Runs a pass without gradients. Returns the last layer's output, if the pass keeps it.
  BufferView infer(const Batch& batch, PassSpec::Goal goal, BufferView totals);
  Program& training_program(Range rows, const BatchTypes& types);
  Program& program_for(const PassSpec& pass);
  /// Narrows a batch of `samples` to one pass. On a GPU, it copies the rows to `spare_inputs_`.
  BatchBinding pass_binding(BatchBinding binding, std::int64_t samples, Range rows);
  Program::Bases bases_for(const BatchBinding& binding, BufferView totals) const;
  BufferView spare_input(std::size_t input, BufferView like);

  Graph graph_;
  LossSpec loss_;
  ParameterLayout layout_;
  Device& device_;
  ModelOptions options_;
  Buffer totals_;
  /// All programs share this, so it is as large as the largest one needs.
  Workspace activations_;
  /// Each tensor of a batch has room here for a copy of itself.
  std::deque<Workspace> spare_inputs_;
  /// This ends its collectives when it is destroyed, so it must come after the activations.
  ParameterStore parameters_;
  std::map<PassSpec, Program> programs_;
  BackwardListener* listener_ = nullptr;
};

inline const ParameterLayout& layout_of(const Model& model) { return model.impl().layout(); }

inline ParameterStore& parameters_of(const Model& model) { return model.impl().parameters(); }

/// Returns what `Model::state` does, but the tensors are copied out only when they are fetched.
NamedTensors view_state(const Model& model);

/// Does what `Model::load_state` does. Returns the tensors as the model's parameters hold them.
NamedTensors load_state(Model& model, NamedTensors tensors);

Bfloat16Use bfloat16_use(const ModelOptions& options, Memory memory);

/// Describes a training pass over `rows` samples, but for the batch's types. It `adds` to the
/// gradients of earlier passes.
PassSpec training_pass(const ModelOptions& options, std::int64_t rows, bool adds);

/// Returns a batch size that keeps the largest activation to about 16 MiB.
std::int64_t evaluation_batch(const Graph& graph);

}  // namespace halay
