#include "halay/train/evaluator.h"

#include <algorithm>
#include <bit>

namespace halay {

std::int64_t evaluation_batch(const Graph& graph) {
  constexpr std::int64_t kActivationElements = 4 << 20;
  std::int64_t widest = 1;
  for (const Graph::Node& node : graph.nodes()) {
    widest = std::max(widest, element_count(node.spec.output));
  }
  const auto fitting = std::clamp<std::uint64_t>(kActivationElements / widest, 1, 256);
  return static_cast<std::int64_t>(std::bit_floor(fitting));
}

Evaluator::Evaluator(const DatasetPointer& data, Model& model, Communicator& group)
    : model_(model),
      group_(group),
      samples_(data->size()),
      loader_(data,
              Sampler(samples_, {.global_batch = evaluation_batch(model.graph()), .shuffle = false},
                      0, 1),
              model.device()),
      totals_(model.device().allocate(Model::kTotals, DataType::kFloat64)) {
  const Graph& graph = model.graph();
  if (graph.objective() == Objective::kClass && graph.output_count() <= kConfusionClassLimit)
    confusion_.resize(graph.output_count() * graph.output_count());
  const Communicator& replicas = model.replicas_in(group);
  const Range share =
      share_of(loader_.sampler().steps_per_epoch(), replicas.size(), replicas.rank());
  own_batches_ = {share.begin + 1, share.end + 1};
  if (own_batches_.empty()) return;
  model.prepare_evaluation(loader_.sampler().share_size(own_batches_.begin));
  model.prepare_evaluation(loader_.sampler().share_size(own_batches_.end - 1));
}

Score Evaluator::evaluate() {
  return evaluate_unless([] { return false; }).value();
}

std::optional<Score> Evaluator::evaluate_unless(const std::function<bool()>& should_stop) {
  const Excuse excuse(group_);
  Device& device = model_.device();
  device.zero(totals_.view());
  std::fill(confusion_.begin(), confusion_.end(), 0);
  // The parts of a split model all find the same, so only the first one's findings count.
  const bool counts = model_.layout().part() == 0;
  const Split* split = model_.options().split;
  std::array<bool, 1> stops{};
  for (const Batch& batch : loader_.steps(own_batches_)) {
    stops[0] = should_stop();
    if (split != nullptr) split->holders().allreduce(view_of(stops), ReduceOp::kMax);
    if (stops[0]) break;
    const BufferView outputs = model_.evaluate(batch, totals_.view());
    if (counts && !confusion_.empty()) tally(batch, outputs);
  }
  group_.allreduce(view_of(stops), ReduceOp::kMax);
  if (stops[0]) return std::nullopt;
  std::array<double, Model::kTotals> totals{};
  if (counts) device.copy_now(totals_.view(), view_of(totals));
  group_.allreduce(view_of(totals));
  group_.allreduce(view_of(confusion_));
  return Score{totals[0] * model_.options().loss_unit, static_cast<std::int64_t>(totals[1]),
               samples_, model_.graph().objective()};
}

void Evaluator::tally(const Batch& batch, BufferView outputs) {
  std::vector<float> logits(outputs.elements);
  std::vector<std::int32_t> labels(batch.samples());
  model_.device().copy_now(outputs, view_of(logits));
  model_.device().copy_now(batch.labels, view_of(labels));
  const std::int64_t width = model_.graph().output_count();
  auto row = logits.begin();
  for (const std::int64_t label : labels) {
    ++confusion_[label * width + (std::max_element(row, row + width) - row)];
    row += width;
  }
}

}  // namespace halay
