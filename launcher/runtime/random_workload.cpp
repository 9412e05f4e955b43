#include "launcher/runtime/random_workload.h"

#include <algorithm>
#include <charconv>

#include "core/base/random.h"
#include "core/base/text.h"
#include "core/data/sample_values.h"
#include "halay/models/model_file.h"
#include "launcher/settings/model_choice.h"

namespace halay {
namespace {

class RandomSamples final : public TensorDataset {
 public:
  RandomSamples(const Graph& graph, std::int64_t classes, std::int64_t size)
      : input_(graph.inputs()[0]),
        target_(graph.loss_spec().targets[0]),
        classes_(classes),
        size_(size),
        are_words_(graph.loss_spec().traits.has_perplexity) {}

  std::int64_t size() const override { return size_; }
  std::vector<TensorSpec> tensors() const override { return {input_, target_}; }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    const Random random = Random(0, RandomPurpose::kSyntheticData).fork(index);
    for (std::int64_t i = 0; i < sample[0].elements; ++i) {
      const float value =
          are_words_ ? static_cast<float>(random.below(i, classes_)) : random.uniform(i);
      if (input_.type == DataType::kInt32) {
        sample[0].as<std::int32_t>()[i] = static_cast<std::int32_t>(value);
      } else {
        sample[0].as<float>()[i] = value;
      }
    }
    for (std::int64_t i = 0; i < sample[1].elements; ++i) {
      const std::int64_t label =
          random.below(sample[0].elements + i, target_.classes > 0 ? classes_ : 2);
      store_label(index, static_cast<double>(label), target_.classes, sample[1].slice({i, i + 1}));
    }
  }

 private:
  TensorSpec input_;
  TensorSpec target_;
  std::int64_t classes_;
  std::int64_t size_;
  bool are_words_;
};

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const std::string& part : split_list(text, 'x')) {
    std::int64_t& extent = shape.emplace_back();
    if (std::from_chars(part.data(), part.data() + part.size(), extent).ptr ==
            part.data() + part.size() &&
        extent >= 1 && extent <= 1 << 16 && shape.size() <= 3)
      continue;
    throw InputError(fmt::format("--sample takes a shape such as 32x32x3, not '{}'", text));
  }
  return shape;
}

}  // namespace

models::Definition model_with_workload(const Flags& flags) {
  models::Definition model = models::with_values(find_model(flags.required_text("model")),
                                                 flags.get<std::string>("set").value_or(""));
  models::Workload& workload = model.workload;
  if (const auto text = flags.get<std::string>("sample")) workload.sample = parse_shape(*text);
  if (const auto window = flags.get<std::int64_t>("window")) {
    if (model.input != InputKind::kTokens && model.input != InputKind::kWords)
      throw InputError(fmt::format("--window does not fit {}, which reads no text", model.name));
    if (flags.has("sample"))
      throw InputError("--window and --sample both set the input; give only one");
    workload.sample = {*window};
  }
  if (workload.sample.empty())
    throw InputError("a model file needs --sample, the shape of one input");
  flags.read("classes", workload.classes);
  flags.read("batch", workload.batch);
  if (model.regression && !flags.has("classes")) workload.classes = 0;
  model.build(workload.sample, workload.classes);
  return model;
}

DatasetPointer random_samples(const Graph& graph, std::int64_t classes, std::int64_t size) {
  return std::make_shared<RandomSamples>(graph, classes, size);
}

}  // namespace halay
