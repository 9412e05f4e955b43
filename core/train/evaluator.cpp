#include "halay/train/evaluator.h"

#include <algorithm>
#include <bit>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/sample_values.h"
#include "core/graph/model_impl.h"
#include "core/train/tally.h"
#include "halay/base/clock.h"
#include "halay/comm/agreement.h"

namespace halay {

namespace {

/// Each batch has totals of its own, so that their sum does not depend on the rank count.
constexpr std::int64_t kTotals = Model::Impl::kTotals;

/// Returns whether the outputs are a class's logits for each label, and the classes are no words.
bool predicts_classes(const Model& model) {
  const LossSpec& loss = model.impl().loss();
  const Graph& graph = model.graph();
  return loss.traits.has_accuracy && !loss.traits.has_perplexity && loss.targets.size() == 1 &&
         loss.targets[0].classes == graph.output_count() &&
         element_count(loss.targets[0].shape) * graph.output_count() ==
             element_count(graph.output_shape());
}

/// Returns null if the loss has no figures beside its own.
std::unique_ptr<Tally> make_tally(const Model& model, std::int64_t samples, std::int64_t batches,
                                  std::span<std::int64_t> confusion) {
  const Graph& graph = model.graph();
  const LossTraits::Outputs outputs = model.impl().loss().traits.outputs;
  if (outputs == LossTraits::Outputs::kNumbers)
    return make_number_tally(graph.output_count(), batches);
  const bool is_binary = outputs == LossTraits::Outputs::kBinaryLogits;
  if (!is_binary && !predicts_classes(model)) return nullptr;
  return make_class_tally(
      {graph.output_count(), is_binary,
       samples * element_count(graph.output_shape()) <= Evaluator::kAucOutputLimit, confusion});
}

std::vector<float> on_host(Device& device, BufferView values) {
  std::vector<float> floats(values.elements);
  if (floats.empty()) return floats;
  if (values.type == DataType::kFloat32) return device.copy_now(values, view_of(floats)), floats;
  std::vector<std::byte> bytes(values.bytes());
  const BufferView copy{bytes.data(), values.elements, values.type};
  device.copy_now(values, copy);
  for (std::int64_t index = 0; index < copy.elements; ++index)
    floats[index] = static_cast<float>(value_at(copy, index));
  return floats;
}

void add_to(Tally& tally, const Model& model, const Batch& batch, BufferView outputs) {
  Device& device = model.device();
  const BatchTensor* weights = batch.find(TensorSpec::kWeight);
  tally.add({batch.step - 1, on_host(device, outputs),
             on_host(device, batch.find(model.impl().loss().targets[0].name)->values),
             on_host(device, weights != nullptr ? weights->values : BufferView())});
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

Evaluator::Evaluator(const DatasetPointer& data, Model& model, Communicator& group, Schema schema)
    : model_(model),
      group_(group),
      data_(data),
      schema_(std::move(schema)),

      loader_(data,
              Sampler(data->size(),
                      {.global_batch = evaluation_batch(model.graph()), .shuffle = false}, 0, 1),
              model.device()),
      totals_(model.device().allocate(kTotals * loader_.steps_per_epoch(), DataType::kFloat64)) {
  const Graph& graph = model.graph();
  if (predicts_classes(model) && graph.output_count() <= kConfusionClassLimit)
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
  const std::unique_ptr<Tally> tally =
      make_tally(model_, data_->size(), loader_.steps_per_epoch(), confusion_);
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
    if (tally) add_to(*tally, model_, batch, outputs);
  }
  if (parameters_of(model_).is_sharded() && !stops[0] &&
      own_batches_.size() < divide_up(loader_.steps_per_epoch(), group_.size()) && goes_on())
    model_.impl().join_evaluation();
  group_.allreduce(view_of(stops), ReduceOp::kMax);
  if (stops[0]) return std::nullopt;
  std::vector<double> totals(totals_.view().elements);
  if (is_counted) device.copy_now(totals_.view(), view_of(totals));
  group_.allreduce(view_of(totals));
  counts = allreduce_counts(group_, counts);
  // A loss of 0 over no targets would pass for the best score.
  if (counts.targets == 0)
    throw_on_every_rank(InputError("every target of the data to score is masked"));
  Score score = model_.impl().score_of(totals, counts);
  if (tally) tally->finish(group_, schema_, score);
  return score;
}

}  // namespace halay
