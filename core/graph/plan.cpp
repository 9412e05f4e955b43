#include "core/graph/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/text.h"
#include "core/device/operand_checks.h"
#include "core/graph/bfloat16_storage.h"
#include "core/graph/parameter_blocks.h"
#include "core/graph/plan_builder.h"
#include "core/graph/recompute.h"

namespace halay {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);

/// Walks a graph forward and backward, and has each layer emit its ops.
class Planner {
 public:
  Planner(const Graph& graph, const ParameterLayout& layout, PassSpec pass)
      : graph_(graph),
        nodes_(graph.nodes()),
        layout_(layout),
        pass_(std::move(pass)),
        block_(scores() ? logit_block(graph, pass_.rows * graph.output_shape().front()) : 0),
        calls_(nodes_.size()),
        recomputed_(nodes_.size()),
        sink_(pass_.bfloat16 != Bfloat16Use::kNone) {}

  Plan plan() && {
    place_parameters();
    forward();
    const ops::Operand output = calls_.back().output;

    loss_step_ = step_count();
    if (scores()) block_ > 0 ? score_in_blocks() : score(calls_.back(), take_targets());

    if (training()) backward();
    mark_ready_gradients();
    PlanDraft draft = std::move(sink_).finish(output, !training());
    fuse_steps(draft);
    if (pass_.bfloat16 == Bfloat16Use::kProductsAndStorage) store_in_bfloat16(draft);
    recompute_segments(draft);
    if (pass_.sharded) move_parameters_by_block(draft, layout_);
    // Backward frees activations as it fills gradients, so the two can share memory.
    return place_tensors(std::move(draft), training() && graph_.is_transformer());
  }

 private:
  bool training() const { return pass_.goal == PassSpec::Goal::kGradients; }
  bool scores() const { return pass_.goal != PassSpec::Goal::kOutputs; }
  bool decodes() const { return pass_.steps > 0; }
  std::int64_t step_count() { return std::ssize(sink_.steps()); }

  /// Returns a tensor of the batch as `type`. `tensor` is its index in `BatchTypes::tensors`.
  ops::Operand take_from_batch(std::size_t tensor, const Shape& sample, DataType type) {
    const std::vector<DataType>& types = pass_.types.tensors;
    ops::Operand given = sink_.slot({Arena::kBatch, 0, tensor}, batched(pass_.rows, sample),
                                    types.empty() ? type : types[tensor]);
    if (given.type == type) return given;
    ops::Operand result = sink_.temporary(given.shape, type);
    sink_.emit(ops::Cast{.input = given, .output = result});
    return result;
  }

  /// Runs `task`, and names the layer in any InputError that it throws.
  template <class Task>
  auto at_layer(const Graph::Node& node, const Task& task) {
    try {
      return task();
    } catch (const InputError& error) {
      throw LayerError(graph_.name(), node.name, error.what());
    }
  }

  /// Gives each layer its parameters in the order of its spec, but with statistics last.
  void place_parameters() {
    struct Placed {
      ops::Operand weight, gradient;
      bool is_split = false;
    };
    std::map<std::string, Placed> by_name;
    for (const Parameter& parameter : layout_.parameters()) {
      const std::int64_t offset = parameter.range.begin * kFloatBytes;
      const Shape shape = parameter.arena_shape();
      const bool is_frozen = parameter.spec.frozen;
      by_name[parameter.name] = {
          sink_.slot({Arena::kWeights, offset}, shape),
          is_frozen ? sink_.discarded(shape) : sink_.slot({Arena::kGradients, offset}, shape),
          parameter.is_split()};
      if (!is_frozen) gradient_slots_.push_back(by_name[parameter.name].gradient.slot);
    }
    for (const auto& [alias, owner] : graph_.ties()) by_name[alias] = by_name.at(owner);

    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      std::vector<ParameterSpec> specs = nodes_[index].spec.parameters;
      std::stable_partition(specs.begin(), specs.end(), [](auto& spec) { return !spec.statistic; });
      LayerCall& call = calls_[index];
      call.frozen = std::all_of(specs.begin(), specs.end(), [](auto& spec) { return spec.frozen; });
      call.frozen_statistics = !specs.empty() && specs.back().statistic && specs.back().frozen;
      for (const ParameterSpec& spec : specs) {
        const Placed& placed = by_name.at(nodes_[index].name + '.' + spec.name);
        call.parameters.push_back(placed.weight);
        call.parameter_gradients.push_back(placed.gradient);
        if (!placed.is_split) continue;
        call.parts = layout_.parts();
        call.part = layout_.part();
      }
    }
  }

  /// Returns whether a trained parameter lies at or before this node, so that its output needs a
  /// gradient.
  bool learns(std::size_t node) const {
    return calls_[node].needs_input_gradients || !calls_[node].frozen;
  }

  void forward() {
    std::set<std::size_t> ends;
    if (training() && pass_.recompute) ends = segment_ends(graph_);
    std::size_t inputs_taken = 0;
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const Graph::Node& node = nodes_[index];
      LayerCall& call = calls_[index];
      if (!node.layer) {
        const TensorSpec& input = graph_.inputs()[inputs_taken];
        call.output = take_from_batch(inputs_taken++, decodes() ? Shape{pass_.steps} : input.shape,
                                      input.type);
        call.needs_input_gradients = false;
        continue;
      }
      prepare_call(index);
      // The last layer of a language model runs later, together with the loss.
      if (block_ == 0 || index + 1 < nodes_.size()) run_forward(node, call);
      if (ends.contains(index) && step_count() > 0) sink_.steps().back().ends_segment = true;
    }
  }

  void prepare_call(std::size_t index) {
    const Graph::Node& node = nodes_[index];
    LayerCall& call = calls_[index];
    call.output_shape = batched(pass_.rows, node.spec.output);
    call.training = training();
    call.dropout = pass_.dropout;
    call.sync_batch_norm = pass_.sync_batch_norm;
    call.random_stream = index;
    call.cache_steps = pass_.cache_steps;
    call.write = pass_.write;
    call.needs_input_gradients = false;
    for (const Graph::Value input : node.inputs) {
      call.inputs.push_back(calls_[input.node].output);
      call.needs_input_gradients = call.needs_input_gradients || learns(input.node);
    }
    if (!decodes()) return;
    call.output_shape[1] = pass_.steps;
    // Decoding reads only the last step's logits.
    if (index + 1 < nodes_.size() || node.spec.kind != "dense") return;
    call.inputs[0] = sink_.slice(by_position(call.inputs[0]), {pass_.steps - 1, pass_.steps});
    call.output_shape[1] = 1;
  }

  void run_forward(const Graph::Node& node, LayerCall& call) {
    call.output = at_layer(node, [&] { return node.layer->forward(call, sink_); });
  }

  ops::Operands run_backward(const Graph::Node& node, const LayerCall& call) {
    return at_layer(node, [&] { return node.layer->backward(call, sink_); });
  }

  /// Views sequences as one sequence of a single step for each position.
  static ops::Operand by_position(ops::Operand sequences) {
    sequences.shape[0] *= std::exchange(sequences.shape[1], 1);
    return sequences;
  }

  LossCall take_targets() {
    LossCall call{.totals = sink_.slot({Arena::kTotals}, {2}, DataType::kFloat64)};
    std::size_t tensor = graph_.inputs().size();
    for (const TensorSpec& target : graph_.loss_spec().targets)
      call.targets.push_back(take_from_batch(tensor++, target.shape, target.type));
    if (const std::int64_t weights = pass_.types.weights_per_sample; weights > 0)
      call.weights = take_from_batch(tensor, {weights}, DataType::kFloat32);
    return call;
  }

  void score(LayerCall& last, LossCall call) {
    if (training()) last.output_gradient = sink_.temporary(last.output_shape);
    call.output = last.output;
    call.output_gradient = last.output_gradient;
    if (training()) call.smoothing = graph_.label_smoothing();
    const std::int64_t first_step = step_count();
    graph_.loss().emit(call, sink_);
    loss_step_ = step_count() - 1;
    if (block_ == 0) check_loss(call, first_step);
  }

  /// Runs the last layer, the loss and that layer's backward pass on one block of positions after
  /// another, so that only one block's logits exist at a time.
  void score_in_blocks() {
    const Graph::Node& node = nodes_.back();
    LayerCall& whole = calls_.back();
    const ops::Operand input = by_position(whole.inputs[0]);
    const LossCall all = take_targets();
    const ops::Operand weights = weights_by_position(all.weights);
    ops::Operand gradient;
    if (training()) accumulate_if_tied(whole);
    if (training() && whole.needs_input_gradients) gradient = sink_.temporary(input.shape);

    // Tensor cores multiply so fast that a block's pass over the weight's gradient would show.
    const bool on_tensor_cores = pass_.bfloat16 == Bfloat16Use::kProductsAndStorage;
    const std::int64_t blocks = divide_up(input.rows(), on_tensor_cores ? 4 * block_ : block_);
    for (std::int64_t block = 0; block < blocks; ++block) {
      const Range rows = share_of(input.rows(), blocks, block);
      LayerCall call = whole;
      call.inputs = {sink_.slice(input, rows)};
      call.output_shape = {rows.size(), 1, graph_.output_count()};
      if (block > 0) call.write = ops::Write::kAdd;
      run_forward(node, call);
      score(call, {.targets = {sink_.slice(by_position(all.targets[0]), rows)},
                   .weights = weights.present() ? sink_.slice(weights, rows) : weights,
                   .totals = all.totals});
      if (!training()) continue;
      const ops::Operands parts = run_backward(node, call);
      if (!gradient.present()) continue;
      sink_.emit(ops::CopyRows{.input = parts.at(0),
                               .output = sink_.slice(gradient, rows),
                               .samples = rows.size(),
                               .width = input.channels(),
                               .from = {0, input.channels()},
                               .to = {0, input.channels()}});
    }
    if (gradient.present())
      calls_[node.inputs[0].node].output_gradient = gradient.reshaped(whole.inputs[0].shape);
  }

  /// Returns one weight for each position, also where the batch has one for each sample.
  ops::Operand weights_by_position(const ops::Operand& weights) {
    if (!weights.present()) return weights;
    const std::int64_t steps = graph_.output_shape().front();
    if (weights.channels() == steps) return by_position(weights);
    ops::Operand repeated = sink_.temporary({pass_.rows * steps, 1});
    sink_.emit(ops::CopyRows{.input = weights,
                             .output = repeated,
                             .samples = pass_.rows,
                             .steps = steps,
                             .width = 1,
                             .from = {0, 1, 0},
                             .to = {0, steps, 1}});
    return repeated;
  }

  /// Refuses a loss whose mistake would give wrong gradients without any sign.
  void check_loss(const LossCall& call, std::int64_t first_step) {
    const Shape declared = graph_.loss_spec().terms;
    for (const Plan::Step& step : sink_.steps().subspan(first_step)) {
      const auto* op = std::get_if<ops::Op>(&step.action);
      const auto terms = op != nullptr ? ops::loss_term_count(*op) : std::nullopt;
      if (!terms || *terms == pass_.rows * element_count(declared)) continue;
      throw InputError(
          fmt::format("the loss of model {} sums {} terms for a sample, but LossSpec::terms is {}",
                      graph_.name(), *terms / pass_.rows, shape_text(declared)));
    }
    for (const auto& [name, operand] : {std::pair("totals", call.totals),
                                        {"weights", call.weights},
                                        {"output_gradient", call.output_gradient}}) {
      if (!operand.present() || sink_.end_of_use(operand.slot) > first_step) continue;
      throw InputError(
          fmt::format("the loss of model {} does not use LossCall::{}", graph_.name(), name));
    }
  }

  void backward() {
    for (std::size_t index = nodes_.size() - (block_ > 0 ? 2 : 1); index > 0; --index) {
      if (!learns(index)) continue;
      const Graph::Node& node = nodes_[index];
      sink_.defer_weight_gradients(node.spec.kind == "convolution");
      accumulate_if_tied(calls_[index]);
      recompute_inputs(index);
      const ops::Operands gradients = run_backward(node, calls_[index]);
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const std::size_t source = node.inputs[input].node;
        if (learns(source)) add_gradient(calls_[source].output_gradient, gradients.at(input));
      }
    }
    sink_.append_deferred();
  }

  /// A layer with trained parameters reads its inputs in backward. Those that are quick to compute
  /// are computed again, which frees their memory between the two passes. Beside products on tensor
  /// cores, they are not quick enough.
  void recompute_inputs(std::size_t index) {
    if (pass_.bfloat16 == Bfloat16Use::kProductsAndStorage) return;
    LayerCall& call = calls_[index];
    for (std::size_t input = 0; !call.frozen && input < call.inputs.size(); ++input) {
      const std::size_t source = nodes_[index].inputs[input].node;
      if (!nodes_[source].spec.recomputes) continue;
      if (!recomputed_[source]) run_forward(nodes_[source], calls_[source]);
      recomputed_[source] = true;
      call.inputs[input] = calls_[source].output;
    }
  }

  /// If a later layer has written the gradient of a tied parameter, this layer must add to it. A
  /// layer writes all its gradients in one way, so its other gradients are zeroed first.
  void accumulate_if_tied(LayerCall& call) {
    ops::Operands unwritten;
    for (const ops::Operand& gradient : call.parameter_gradients) {
      if (written_gradients_.insert(gradient.slot).second) unwritten.push_back(gradient);
    }
    if (unwritten.size() == call.parameter_gradients.size()) return;
    sink_.append_deferred();
    if (std::exchange(call.write, ops::Write::kAdd) == ops::Write::kAdd) return;
    for (const ops::Operand& gradient : unwritten) sink_.emit(ops::Fill{.output = gradient});
  }

  /// An output with several users gets the sum of their gradients. The sum is a new tensor, as
  /// a term may also be another output's gradient.
  void add_gradient(ops::Operand& total, const ops::Operand& term) {
    if (!total.present()) {
      total = term;
      return;
    }
    const ops::Operand sum = sink_.temporary(term.shape);
    sink_.emit(ops::Add{.left = total, .right = term, .sum = sum});
    total = sum;
  }

  void mark_ready_gradients() {
    std::size_t next = 0;
    for (std::int64_t step = loss_step_; step < step_count(); ++step) {
      while (training() && next < gradient_slots_.size() &&
             sink_.end_of_use(gradient_slots_[next]) <= step + 1) {
        ++next;
      }
      sink_.steps()[step].gradients_ready = next < gradient_slots_.size()
                                                ? layout_.parameters()[next].range.begin
                                                : layout_.gradient_elements();
    }
  }

  const Graph& graph_;
  const std::vector<Graph::Node>& nodes_;
  const ParameterLayout& layout_;
  PassSpec pass_;
  /// The positions in a block of logits, or 0 if the output is scored whole.
  std::int64_t block_;
  std::vector<LayerCall> calls_;
  std::vector<bool> recomputed_;
  /// The slots of the parameters' gradients, in the layout's order.
  std::vector<int> gradient_slots_;
  std::set<int> written_gradients_;
  /// After this step, the totals are final.
  std::int64_t loss_step_ = 0;
  PlanBuilder sink_;
};

}  // namespace

std::int64_t logit_block(const Graph& graph, std::int64_t positions) {
  if (&graph.loss() != losses::next_word().get() || graph.output_shape().size() != 2 ||
      graph.nodes().back().spec.kind != "dense")
    return 0;
  // Each block makes a pass over the layer's weights and their gradient, so blocks must not be
  // small or many.
  constexpr std::int64_t kLeastPositions = 256;
  constexpr std::int64_t kLeastLogits = 1 << 24;
  constexpr std::int64_t kMostBlocks = 16;
  return std::min(positions, std::max({kLeastPositions, kLeastLogits / graph.output_count(),
                                       divide_up(positions, kMostBlocks)}));
}

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass) {
  return Planner(graph, layout, pass).plan();
}

}  // namespace halay
