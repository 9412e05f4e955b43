#include "halay/train/evaluator.h"

#include <algorithm>
#include <bit>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/graph/model_impl.h"
#include "halay/base/clock.h"
#include "halay/comm/agreement.h"

namespace halay {

namespace {

/// Each batch has totals of its own, so that their sum does not depend on the rank count.
constexpr std::int64_t kTotals = Model::Impl::kTotals;

bool has_confusion_matrix(const Model& model, const Dataset& data) {
  const LossTraits& traits = model.impl().loss().traits;
  const std::vector<TensorSpec> tensors = data.tensors();
  const auto is_label = [](const TensorSpec& spec) {
    return spec.name == TensorSpec::kTarget && element_count(spec.shape) == 1 &&
           spec.type == DataType::kInt32 && spec.classes > 0;
  };
  const auto is_weight = [](const TensorSpec& spec) { return spec.name == TensorSpec::kWeight; };
  const std::int64_t outputs = element_count(model.graph().output_shape());
  return traits.has_accuracy && !traits.has_perplexity && data.classes() <= outputs &&
         outputs <= Evaluator::kConfusionClassLimit &&
         std::any_of(tensors.begin(), tensors.end(), is_label) &&
         std::none_of(tensors.begin(), tensors.end(), is_weight);
}

/// Logs how far an evaluation has come, if it takes long enough to look like a hang.
class EvaluationLog {
 public:
  explicit EvaluationLog(Range batches) : batches_(batches) {}

  void on_batch_end(std::int64_t batch) {
    if (since_line_.elapsed() < kInterval) return;
    since_line_.restart();
    const double done =
        static_cast<double>(batch + 1 - batches_.begin) / static_cast<double>(batches_.size());
    log::info(fmt::format("evaluating: {:.0f}% done, {} left", 100 * done,
                          duration_text(since_start_.elapsed() * (1 / done - 1))));
  }

 private:
  static constexpr Seconds kInterval{30};

  Range batches_;
  Stopwatch since_start_;
  Stopwatch since_line_;
};

}  // namespace

Evaluator::Evaluator(const DatasetPointer& data, Model& model, Communicator& group)
    : model_(model),
      group_(group),

      loader_(data,
              Sampler(data->size(),
                      {.global_batch = evaluation_batch(model.graph()), .shuffle = false}, 0, 1),
              model.device()),
      totals_(model.device().allocate(kTotals * loader_.steps_per_epoch(), DataType::kFloat64)) {
  const Graph& graph = model.graph();
  if (has_confusion_matrix(model, *data))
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
  // The parts of a split model all get the same results, so only the first part's are counted.
  const bool is_counted = layout_of(model_).part() == 0;
  // These ranks need each other in every pass, so they must stop at the same batch.
  const ModelOptions& options = model_.options();
  Communicator* partners =
      options.split != nullptr ? &options.split->holders() : options.shard_among;
  std::array<bool, 1> stops{};
  const auto goes_on = [&] {
    stops[0] = should_stop();
    if (partners != nullptr) partners->allreduce(view_of(stops), ReduceOp::kMax);
    return !stops[0];
  };
  BatchCounts counts;
  EvaluationLog progress(own_batches_);
  for (const Batch& batch : loader_.steps(own_batches_)) {
    if (!goes_on()) break;
    const BufferView outputs = model_.impl().evaluate(
        batch, totals_.view().slice({kTotals * (batch.step - 1), kTotals * batch.step}));
    progress.on_batch_end(batch.step);
    if (!is_counted) continue;
    const BatchCounts own = count_batch(model_.impl().loss(), batch);
    counts.samples += own.samples;
    counts.targets += own.targets;
    counts.weight += own.weight;
    if (!confusion_.empty()) tally(batch, outputs);
  }
  if (parameters_of(model_).is_sharded() && !stops[0] &&
      own_batches_.size() < divide_up(loader_.steps_per_epoch(), group_.size()) && goes_on())
    model_.impl().join_evaluation();
  group_.allreduce(view_of(stops), ReduceOp::kMax);
  if (stops[0]) return std::nullopt;
  std::vector<double> totals(totals_.view().elements);
  if (is_counted) device.copy_now(totals_.view(), view_of(totals));
  group_.allreduce(view_of(totals));
  group_.allreduce(view_of(confusion_));
  counts = allreduce_counts(group_, counts);
  // A loss of 0 over no targets would pass for the best score.
  if (counts.targets == 0)
    throw_on_every_rank(InputError("every target of the data to score is masked"));
  return model_.impl().score_of(totals, counts);
}

void Evaluator::tally(const Batch& batch, BufferView outputs) {
  std::vector<float> logits(outputs.elements);
  std::vector<std::int32_t> labels(batch.samples());
  model_.device().copy_now(outputs, view_of(logits));
  model_.device().copy_now(batch.find(TensorSpec::kTarget)->values, view_of(labels));
  const std::int64_t width = model_.graph().output_count();
  auto row = logits.begin();
  for (const std::int64_t label : labels) {
    ++confusion_[label * width + (std::max_element(row, row + width) - row)];
    row += width;
  }
}

}  // namespace halay
