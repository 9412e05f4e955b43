#include "launcher/runtime/fine_tuning.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"

namespace halay {
namespace {

std::vector<float> class_weights_of(const std::string& list, const DataSplits& data) {
  if (list == "balanced") return balanced_class_weights(*data.train);
  std::vector<float> weights;
  for (const std::string& item : split_list(list)) {
    try {
      weights.push_back(
          static_cast<float>(std::get<double>(number_flag("", "", 0, 1e9).parse(item))));
    } catch (const InputError&) {
      throw InputError(
          fmt::format("--class-weights takes balanced, or numbers from 0 to 1e9, not '{}'", item));
    }
  }
  const Schema& schema = data.schema;
  if (std::ssize(weights) != schema.classes) {
    throw InputError(
        fmt::format("--class-weights has {}, but the data has {} classes{}",
                    counted(std::ssize(weights), "weight"), schema.classes,
                    schema.class_names.empty() ? "" : ": " + abridged(schema.class_names, 20)));
  }
  if (*std::max_element(weights.begin(), weights.end()) == 0)
    throw InputError("--class-weights needs a weight above 0");
  return weights;
}

void log_weights(const std::vector<float>& weights, const Schema& schema) {
  std::vector<std::string> entries;
  for (std::int64_t index = 0; index < std::ssize(weights); ++index)
    entries.push_back(fmt::format("{} {:.3g}", schema.class_name(index), weights[index]));
  log::info("class weights: " + abridged(entries, 20));
}

}  // namespace

DatasetPointer apply_fine_tuning(const RunSettings& settings, const DataSplits& data,
                                 Graph& graph) {
  try {
    if (const auto patterns = split_list(settings.get<std::string>("freeze")); !patterns.empty())
      graph.freeze(patterns);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--freeze: {}", error.what()));
  }

  const LossTraits traits = graph.loss_spec().traits;
  const auto list = settings.get<std::string>("class-weights");
  ops::LabelSmoothing smoothing{static_cast<float>(settings.get<double>("label-smoothing"))};
  if ((smoothing.amount > 0 || !list.empty()) && !traits.has_accuracy) {
    throw InputError(
        fmt::format("--{} needs a cross-entropy over classes, but the loss of {} is {}",
                    list.empty() ? "label-smoothing" : "class-weights", graph.name(), traits.name));
  }
  graph.smooth_labels(smoothing);
  if (list.empty()) return data.train;
  if (traits.has_perplexity)
    throw InputError(
        fmt::format("--class-weights does not fit {}, which predicts words", graph.name()));

  const std::vector<float> weights = class_weights_of(list, data);
  log_weights(weights, data.schema);
  if (smoothing.amount > 0) {
    if (std::count(weights.begin(), weights.end(), 0) > 0)
      throw InputError("--label-smoothing and a class weight of 0 cannot be combined");
    smoothing.class_weights = weights;
    smoothing.class_weights.resize(graph.output_count(), 1);
    graph.smooth_labels(smoothing);
  }
  return with_class_weights(data.train, weights);
}

}  // namespace halay
