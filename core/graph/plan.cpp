#include "core/graph/plan.h"

#include <optional>
#include <utility>

#include "core/device/fusion.h"
#include "core/graph/memory_planner.h"

namespace halay {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);

class Planner final : public OpSink {
 public:
  Planner(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass)
      : nodes_(graph.nodes()),
        objective_(graph.objective()),
        layout_(layout),
        pass_(pass),
        calls_(nodes_.size()) {}

  Plan plan() && {
    place_parameters();
    forward();
    const std::size_t loss_step = plan_.steps.size();
    plan_.output = calls_.back().output;
    use(plan_.output);
    if (pass_.goal != PassSpec::Goal::kOutputs) score();
    if (training()) backward();
    mark_ready_gradients(loss_step);
    fuse_steps();
    place_activations();
    return std::move(plan_);
  }

  ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) override {
    ops::Operand operand = slot({Arena::kActivations}, std::move(shape));
    lifetimes_.back().bytes = operand.elements() * bytes_per_element(type);
    return operand;
  }

  ops::Operand slice(const ops::Operand& tensor, Range rows) override {
    Plan::Slot place = plan_.slots.at(tensor.slot);
    place.offset_bytes += rows.begin * tensor.row_elements() * kFloatBytes;
    ops::Operand part = slot(place, tensor.shape);
    part.shape[0] = rows.size();
    owners_.back() = owners_[tensor.slot];
    return part;
  }

  void emit(ops::Op op) override {
    if (!defers_ || !std::holds_alternative<ops::ConvolutionWeightGradient>(op))
      return append(std::move(op));
    append_deferred();
    deferred_ = std::move(op);
  }

  void sum_over_ranks(const ops::Operand& tensor) override {
    sums_over_ranks_ = true;
    exchange(Plan::Exchange::Kind::kStartSumOverRanks, tensor);
    append_deferred();
    exchange(Plan::Exchange::Kind::kFinishSumOverRanks, tensor);
  }
  void sum_over_parts(const ops::Operand& tensor) override {
    exchange(Plan::Exchange::Kind::kSumOverParts, tensor);
  }
  void gather_parts(const ops::Operand& tensor) override {
    exchange(Plan::Exchange::Kind::kGatherParts, tensor);
  }

 private:
  void append(ops::Op op) {
    for (const ops::Operand& operand : ops::operands_of(op)) use(operand);
    plan_.steps.push_back({std::move(op)});
  }

  void append_deferred() {
    if (std::optional<ops::Op> op = std::exchange(deferred_, std::nullopt)) append(std::move(*op));
  }

  void exchange(Plan::Exchange::Kind kind, const ops::Operand& tensor) {
    use(tensor);
    plan_.steps.push_back({Plan::Exchange{kind, tensor}});
  }

  bool training() const { return pass_.goal == PassSpec::Goal::kGradients; }

  ops::Operand slot(Plan::Slot place, Shape shape) {
    owners_.push_back(static_cast<int>(plan_.slots.size()));
    plan_.slots.push_back(place);
    lifetimes_.emplace_back();
    return {owners_.back(), std::move(shape)};
  }

  /// Keeps `operand` alive through the next step.
  void use(const ops::Operand& operand) {
    const std::int64_t now = std::ssize(plan_.steps);
    Range& alive = lifetimes_[owners_.at(operand.slot)].ops;
    alive = {alive.empty() ? now : alive.begin, now + 1};
  }

  /// A layer gets its parameters in the order of its spec, but with statistics last.
  void place_parameters() {
    for (const Parameter& parameter : layout_.parameters()) {
      const std::int64_t offset = parameter.range.begin * kFloatBytes;
      LayerCall& call = calls_[parameter.node];
      call.parameters.push_back(slot({Arena::kWeights, offset}, parameter.arena_shape()));
      call.parameter_gradients.push_back(
          slot({Arena::kGradients, offset}, parameter.arena_shape()));
      if (parameter.is_split()) {
        call.parts = layout_.parts();
        call.part = layout_.part();
      }
      gradient_slots_.push_back(call.parameter_gradients.back().slot);
    }
  }

  /// Whether a parameter lies at or before this node, so that its output needs a gradient.
  bool learns(std::size_t node) const {
    return calls_[node].needs_input_gradients || !calls_[node].parameters.empty();
  }

  void forward() {
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const Graph::Node& node = nodes_[index];
      LayerCall& call = calls_[index];
      call.output_shape = batched(pass_.rows, node.spec.output);
      call.training = training();
      call.dropout = pass_.dropout;
      call.sync_batch_norm = pass_.sync_batch_norm;
      call.random_stream = index;
      call.write = pass_.write;
      call.needs_input_gradients = false;
      for (const Graph::Value input : node.inputs) {
        call.inputs.push_back(calls_[input.node].output);
        call.needs_input_gradients = call.needs_input_gradients || learns(input.node);
      }
      call.output =
          node.layer ? node.layer->forward(call, *this) : slot({Arena::kInputs}, call.output_shape);
    }
  }

  void score() {
    LayerCall& last = calls_.back();
    if (training()) last.output_gradient = temporary(last.output_shape);
    const ops::Operand labels = slot({Arena::kLabels}, {pass_.rows});
    const ops::Operand totals = slot({Arena::kTotals}, {2});
    if (objective_ == Objective::kNumber) {
      emit(ops::SquaredError{last.output, labels, totals, last.output_gradient});
    } else {
      emit(ops::SoftmaxCrossEntropy{last.output, labels, totals, last.output_gradient});
    }
  }

  void backward() {
    for (std::size_t index = nodes_.size() - 1; index > 0; --index) {
      if (!learns(index)) continue;
      const Graph::Node& node = nodes_[index];
      defers_ = sums_over_ranks_ && node.spec.kind == "convolution";
      const ops::Operands gradients = node.layer->backward(calls_[index], *this);
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const std::size_t source = node.inputs[input].node;
        if (learns(source)) add_gradient(calls_[source].output_gradient, gradients.at(input));
      }
    }
    append_deferred();
  }

  /// An output with several users gets the sum of their gradients. The sum is a new tensor, as
  /// a term may also be another output's gradient.
  void add_gradient(ops::Operand& total, const ops::Operand& term) {
    if (!total.present()) {
      total = term;
      return;
    }
    const ops::Operand sum = temporary(term.shape);
    emit(ops::Add{.left = total, .right = term, .sum = sum});
    total = sum;
  }

  void mark_ready_gradients(std::size_t loss_step) {
    std::size_t next = 0;
    for (std::size_t step = loss_step; step < plan_.steps.size(); ++step) {
      const auto written = [&](int slot) {
        return lifetimes_[slot].ops.end <= static_cast<std::int64_t>(step) + 1;
      };
      while (training() && next < gradient_slots_.size() && written(gradient_slots_[next])) {
        ++next;
      }
      plan_.steps[step].gradients_ready = next < gradient_slots_.size()
                                              ? layout_.parameters()[next].range.begin
                                              : layout_.elements();
    }
  }

  /// Lifetimes keep counting the steps as they were.
  void fuse_steps() {
    std::vector<Plan::Step> steps;
    for (std::int64_t index = 0; index < std::ssize(plan_.steps); ++index) {
      const auto* first = steps.empty() ? nullptr : std::get_if<ops::Op>(&steps.back().action);
      const auto* second = std::get_if<ops::Op>(&plan_.steps[index].action);
      const auto fusion =
          first != nullptr && second != nullptr ? ops::fuse(*first, *second) : std::nullopt;
      if (!fusion || lifetimes_[fusion->between.slot].ops != Range{index - 1, index + 1} ||
          lifetimes_[fusion->result.slot].ops.begin != index) {
        steps.push_back(std::move(plan_.steps[index]));
        continue;
      }
      steps.back() = {fusion->op, plan_.steps[index].gradients_ready};
      lifetimes_[fusion->between.slot].bytes = 0;
      --lifetimes_[fusion->result.slot].ops.begin;
    }
    plan_.steps = std::move(steps);
  }

  void place_activations() {
    const MemoryPlan memory = plan_memory(lifetimes_);
    plan_.activation_bytes = memory.bytes;
    for (std::size_t index = 0; index < plan_.slots.size(); ++index) {
      Plan::Slot& place = plan_.slots[index];
      if (place.arena == Arena::kActivations) place.offset_bytes += memory.offsets[owners_[index]];
    }
  }

  const std::vector<Graph::Node>& nodes_;
  Objective objective_;
  const ParameterLayout& layout_;
  PassSpec pass_;
  std::vector<LayerCall> calls_;
  /// By slot. Only activations have bytes to place.
  std::vector<Lifetime> lifetimes_;
  /// By slot: the tensor that a slice is cut from, or else the slot itself.
  std::vector<int> owners_;
  /// In the layout's order.
  std::vector<int> gradient_slots_;
  bool sums_over_ranks_ = false;
  bool defers_ = false;
  /// No op needs a convolution's weight gradient, so it waits for the next sum over ranks, and runs
  /// while that travels.
  std::optional<ops::Op> deferred_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass) {
  return Planner(graph, layout, pass).plan();
}

}  // namespace halay
