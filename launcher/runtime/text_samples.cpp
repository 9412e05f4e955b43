#include "launcher/runtime/text_samples.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/sample_values.h"
#include "core/graph/model_impl.h"
#include "halay/comm/agreement.h"
#include "halay/infer/decoder.h"
#include "halay/infer/generator.h"
#include "launcher/runtime/print.h"

namespace halay {

namespace {

constexpr std::int64_t kWords = 30;
constexpr std::int64_t kTokens = 48;

/// Returns the prompt of a sample of JSON lines, or else the start of a window.
std::vector<std::int32_t> prompt_from(const Dataset& data) {
  const SampleBuffer sample(data.tensors());
  data.read_tensors(0, sample.views());
  const std::span ids = sample.views()[0].as<std::int32_t>();
  std::int64_t count = std::min(divide_up(std::ssize(ids), 4), kTokens);
  if (sample.views().size() > 2) {
    const std::span weights = sample.views()[2].as<float>();
    count = std::min(std::find(weights.begin(), weights.end(), 1.0F) - weights.begin() + 1,
                     std::ssize(ids));
  }
  return {ids.begin(), ids.begin() + count};
}

}  // namespace

TextSamples::TextSamples(Model& model, DistributedOptimizer& optimizer, const DataSplits& data,
                         Communicator& world, std::int64_t every, bool json)
    : model_(model), optimizer_(optimizer), data_(data), world_(world), every_(every), json_(json) {
  if (every == 0 || !data.schema.tokens) return;
  // A model that cannot write text is refused now, and not after the first steps.
  run_together(world, [&] {
    try {
      generator_.emplace(model, data.schema);
      const Decoder trial(model, 1);
    } catch (const InputError& error) {
      throw InputError(fmt::format("--sample-every: {}", error.what()));
    }
  });
}

const Dataset& TextSamples::evaluated() const {
  if (data_.validation) return *data_.validation;
  return data_.test ? *data_.test : *data_.train;
}

std::string TextSamples::continue_words(double temperature, std::int64_t step) const {
  std::vector<float> window(data_.schema.sample[0]);
  evaluated().read(0, window);
  const GenerationOptions options{
      .words = kWords, .temperature = temperature, .seed = static_cast<std::uint64_t>(step)};
  return words_of(generate(model_, window, options).ids, data_.schema);
}

std::string TextSamples::continue_tokens(double temperature, std::int64_t step) {
  const TextOptions options{
      .tokens = kTokens,
      .sampling = {.temperature = temperature, .seed = static_cast<std::uint64_t>(step)},
      .context = data_.schema.sample[0]};
  return generator_->generate(prompt_from(evaluated()), options).text;
}

void TextSamples::print(std::int64_t step) {
  // All ranks that hold a part of rank 0's model must take part.
  if (world_.rank() >= layout_of(model_).parts() && !parameters_of(model_).is_sharded()) return;
  log::set_status_line("");
  for (const double temperature : {0.5, 1.0, 1.5}) {
    const std::string text =
        generator_ ? continue_tokens(temperature, step) : continue_words(temperature, step);
    const nlohmann::ordered_json record{
        {"event", "sample"}, {"step", step}, {"temperature", temperature}, {"text", text}};
    print_result(world_, json_ ? record.dump()
                               : fmt::format("step {}, temperature {:.1f}: {}", step, temperature,
                                             printable(text)));
  }
}

}  // namespace halay
