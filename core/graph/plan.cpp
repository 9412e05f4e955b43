#include "core/graph/plan.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/base/text.h"
#include "core/device/fusion.h"
#include "core/device/operand_checks.h"
#include "core/graph/memory_planner.h"

namespace halay {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);

class Planner final : public OpSink {
 public:
  Planner(const Graph& graph, const ParameterLayout& layout, PassSpec pass)
      : graph_(graph),
        nodes_(graph.nodes()),
        layout_(layout),
        pass_(std::move(pass)),
        calls_(nodes_.size()) {}

  Plan plan() && {
    place_parameters();
    forward();
    plan_.output = calls_.back().output;
    use(plan_.output);
    if (pass_.goal != PassSpec::Goal::kOutputs) score();
    // An evaluation reads the output afterwards, so the loss's ops must not reuse its memory.
    if (!training()) use(plan_.output);
    const std::size_t loss_step =
        plan_.steps.size() - (pass_.goal == PassSpec::Goal::kOutputs ? 0 : 1);
    if (training()) backward();
    mark_ready_gradients(loss_step);
    fuse_steps();
    place_activations();
    return std::move(plan_);
  }

  ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) override {
    ops::Operand operand = slot({Arena::kActivations}, std::move(shape), type);
    lifetimes_.back().bytes = operand.elements() * bytes_per_element(type);
    return operand;
  }

  ops::Operand slice(const ops::Operand& tensor, Range rows) override {
    Plan::Slot place = plan_.slots.at(tensor.slot);
    place.offset_bytes += rows.begin * tensor.row_elements() * bytes_per_element(tensor.type);
    ops::Operand part = slot(place, tensor.shape, tensor.type);
    part.shape[0] = rows.size();
    owners_.back() = owners_[tensor.slot];
    return part;
  }

  void emit(ops::Op op) override {
    ops::check_operands(op);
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

  ops::Operand slot(Plan::Slot place, Shape shape, DataType type = DataType::kFloat32) {
    owners_.push_back(static_cast<int>(plan_.slots.size()));
    plan_.slots.push_back(place);
    lifetimes_.emplace_back();
    return {owners_.back(), std::move(shape), type};
  }

  ops::Operand cast(const ops::Operand& tensor, DataType type) {
    if (tensor.type == type) return tensor;
    ops::Operand result = temporary(tensor.shape, type);
    emit(ops::Cast{.input = tensor, .output = result});
    return result;
  }

  /// Returns a tensor of the batch as `type`. `tensor` is its index in `BatchTypes::tensors`.
  ops::Operand take_from_batch(std::size_t tensor, const Shape& sample, DataType type) {
    const std::vector<DataType>& given = pass_.types.tensors;
    return cast(slot({Arena::kBatch, 0, tensor}, batched(pass_.rows, sample),
                     given.empty() ? type : given[tensor]),
                type);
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

  /// Keeps `operand` alive through the next step.
  void use(const ops::Operand& operand) {
    const std::int64_t now = std::ssize(plan_.steps);
    Range& alive = lifetimes_[owners_.at(operand.slot)].ops;
    alive = {alive.empty() ? now : alive.begin, now + 1};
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
      by_name[parameter.name] = {slot({Arena::kWeights, offset}, parameter.arena_shape()),
                                 slot({Arena::kGradients, offset}, parameter.arena_shape()),
                                 parameter.is_split()};
      gradient_slots_.push_back(by_name[parameter.name].gradient.slot);
    }
    for (const auto& [alias, owner] : graph_.ties()) by_name[alias] = by_name.at(owner);

    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      std::vector<ParameterSpec> specs = nodes_[index].spec.parameters;
      std::stable_partition(specs.begin(), specs.end(), [](auto& spec) { return !spec.statistic; });
      LayerCall& call = calls_[index];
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

  /// Returns whether a parameter lies at or before this node, so that its output needs a gradient.
  bool learns(std::size_t node) const {
    return calls_[node].needs_input_gradients || !calls_[node].parameters.empty();
  }

  void forward() {
    std::size_t inputs_taken = 0;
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
      if (node.layer) {
        call.output = at_layer(node, [&] { return node.layer->forward(call, *this); });
      } else {
        const TensorSpec& input = graph_.inputs()[inputs_taken];
        call.output = take_from_batch(inputs_taken++, input.shape, input.type);
      }
    }
  }

  void score() {
    LayerCall& last = calls_.back();
    if (training()) last.output_gradient = temporary(last.output_shape);
    LossCall call{.output = last.output,
                  .totals = slot({Arena::kTotals}, {2}, DataType::kFloat64),
                  .output_gradient = last.output_gradient};
    std::size_t tensor = graph_.inputs().size();
    const LossSpec spec = graph_.loss_spec();
    for (const TensorSpec& target : spec.targets)
      call.targets.push_back(take_from_batch(tensor++, target.shape, target.type));
    if (const std::int64_t weights = pass_.types.weights_per_sample; weights > 0)
      call.weights = take_from_batch(tensor, {weights}, DataType::kFloat32);
    const std::int64_t first_step = std::ssize(plan_.steps);
    graph_.loss().emit(call, *this);

    check_loss(spec, call, first_step);
  }

  /// Refuses a loss whose mistake would give wrong gradients without any sign.
  void check_loss(const LossSpec& spec, const LossCall& call, std::int64_t first_step) const {
    for (const Plan::Step& step : std::span(plan_.steps).subspan(first_step)) {
      const auto* op = std::get_if<ops::Op>(&step.action);
      const auto terms = op != nullptr ? ops::loss_term_count(*op) : std::nullopt;
      if (!terms || *terms == pass_.rows * element_count(spec.terms)) continue;
      throw InputError(
          fmt::format("the loss of model {} sums {} terms for a sample, but LossSpec::terms is {}",
                      graph_.name(), *terms / pass_.rows, shape_text(spec.terms)));
    }
    for (const auto& [name, operand] : {std::pair("totals", call.totals),
                                        {"weights", call.weights},
                                        {"output_gradient", call.output_gradient}}) {
      if (!operand.present() || lifetimes_[operand.slot].ops.end > first_step) continue;
      throw InputError(
          fmt::format("the loss of model {} does not use LossCall::{}", graph_.name(), name));
    }
  }

  void backward() {
    for (std::size_t index = nodes_.size() - 1; index > 0; --index) {
      if (!learns(index)) continue;
      const Graph::Node& node = nodes_[index];
      defers_ = sums_over_ranks_ && node.spec.kind == "convolution";
      accumulate_if_tied(calls_[index]);
      const ops::Operands gradients =
          at_layer(node, [&] { return node.layer->backward(calls_[index], *this); });
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const std::size_t source = node.inputs[input].node;
        if (learns(source)) add_gradient(calls_[source].output_gradient, gradients.at(input));
      }
    }
    append_deferred();
  }

  /// If a later layer has written the gradient of a tied parameter, this layer must add to it. A
  /// layer writes all its gradients in one way, so its other gradients are zeroed first.
  void accumulate_if_tied(LayerCall& call) {
    ops::Operands unwritten;
    for (const ops::Operand& gradient : call.parameter_gradients) {
      if (written_gradients_.insert(gradient.slot).second) unwritten.push_back(gradient);
    }
    if (unwritten.size() == call.parameter_gradients.size()) return;
    append_deferred();
    if (std::exchange(call.write, ops::Write::kAdd) == ops::Write::kAdd) return;
    for (const ops::Operand& gradient : unwritten) emit(ops::Fill{.output = gradient});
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

  /// Merges neighbouring ops that one kernel can compute. Lifetimes keep the old steps' numbers.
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

  const Graph& graph_;
  const std::vector<Graph::Node>& nodes_;
  const ParameterLayout& layout_;
  PassSpec pass_;
  std::vector<LayerCall> calls_;
  /// There is one for each slot. Only those of activations have bytes to place.
  std::vector<Lifetime> lifetimes_;
  /// Each slot's entry is the slot that owns its memory, which differs only for a slice.
  std::vector<int> owners_;
  /// The slots of the parameters' gradients, in the layout's order.
  std::vector<int> gradient_slots_;
  std::set<int> written_gradients_;
  bool sums_over_ranks_ = false;
  bool defers_ = false;
  /// No later op of the pass reads a convolution's weight gradient, so that op is delayed to
  /// overlap with batch norm's next allreduce.
  std::optional<ops::Op> deferred_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass) {
  return Planner(graph, layout, pass).plan();
}

}  // namespace halay
