#include <algorithm>

#include "core/base/tensor_pieces.h"
#include "core/graph/model_impl.h"
#include "halay/data/loader.h"
#include "halay/graph/layers.h"
#include "halay/graph/transformer_layers.h"
#include "halay/infer/decoder.h"
#include "tests/conformance/devices.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"

namespace halay::test {

// These tests compare two ways to run one model: its logits in blocks or whole, and step by step or
// over a whole window.
namespace {

/// Hides `next_word` from the planner, which then holds all logits at once.
class WholeLoss final : public Loss {
 public:
  LossSpec describe(const Shape& output) const override {
    return losses::next_word()->describe(output);
  }
  void emit(const LossCall& call, OpSink& sink) const override {
    losses::next_word()->emit(call, sink);
  }
};

Graph language_model(std::int64_t window, std::int64_t words,
                     LossPointer loss = losses::next_word(), bool causal = true) {
  Graph graph("test", TensorSpec{TensorSpec::kInput, {window}, DataType::kInt32}, std::move(loss));
  graph.add("words", layers::embedding(words, 8, 0.5));
  const Graph::Value stream = graph.add("positions", layers::learned_positions(320, 0.5));
  graph.add("norm", layers::layer_norm());
  graph.add("packed", layers::dense({.outputs = 16, .transposed = true}));
  graph.add("rotary", layers::rotary_positions({.head_size = 4}));
  const Graph::Value first =
      graph.add("first", layers::attention({.heads = 2, .key_heads = 1, .causal = causal}));
  const Graph::Value second =
      graph.add("second", layers::attention({.heads = 2, .causal = true}), {first, stream, stream});
  graph.add("sum", layers::add(), {stream, second});
  graph.add("last", layers::rms_norm());
  graph.add("head", layers::dense(words));
  graph.tie("head.weight", "words.weight");
  return graph;
}

std::int32_t token(std::int64_t index, std::int64_t words) {
  return static_cast<std::int32_t>((index * index * 31 + index) % words);
}

class Windows final : public TensorDataset {
 public:
  static constexpr std::int64_t kWindow = 90;
  static constexpr std::int64_t kWords = 66'000;

  explicit Windows(Shape weights) : weights_(std::move(weights)) {}

  std::int64_t size() const override { return 3; }

  std::vector<TensorSpec> tensors() const override {
    return {{TensorSpec::kInput, {kWindow}, DataType::kInt32, kWords},
            {TensorSpec::kTarget, {kWindow}, DataType::kInt32, kWords},
            {TensorSpec::kWeight, weights_}};
  }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    for (std::int64_t step = 0; step < kWindow; ++step) {
      sample[0].as<std::int32_t>()[step] = token(index * kWindow + step, kWords);
      sample[1].as<std::int32_t>()[step] = token(index * kWindow + step + 1, kWords);
    }
    for (std::int64_t step = 0; step < sample[2].elements; ++step)
      sample[2].as<float>()[step] = static_cast<float>((index + step + 1) % 4);
  }

 private:
  Shape weights_;
};

TEST_CASE("logits in blocks give the loss and the gradients of whole logits") {
  const auto data = std::make_shared<Windows>(GENERATE(Shape{}, Shape{Windows::kWindow}));
  for_each_device([&](Device& device) {
    Loader loader(data, Sampler(3, {.global_batch = 3}, 0, 1), device);
    const Batch batch = *loader.epoch(1);
    const auto results = [&](LossPointer loss) {
      Model model(language_model(Windows::kWindow, Windows::kWords, std::move(loss)), device);
      model.forward_backward(batch);
      std::vector<double> totals(Model::Impl::kTotals);
      device.copy_now(model.impl().totals(), view_of(totals));
      NamedTensors gradients = layout_of(model).view(device, model.gradients());
      fetch_all(gradients);
      return std::pair(totals, gradients);
    };
    const auto [totals, gradients] = results(losses::next_word());
    const auto [whole_totals, whole_gradients] = results(std::make_shared<WholeLoss>());
    CHECK(relative_error(totals, whole_totals) < 1e-6);
    for (const auto& [name, whole] : whole_gradients) {
      INFO(name);
      const std::vector<float>& blocked = gradients.at(name).values;
      CHECK(relative_error(std::vector<double>(blocked.begin(), blocked.end()),
                           std::vector<double>(whole.values.begin(), whole.values.end())) < 1e-5);
    }
  });
}

TEST_CASE("a plan holds only a block of logits") {
  const Graph graph = language_model(256, 66'000);
  const Plan plan =
      make_plan(graph, ParameterLayout(graph), {.rows = 16, .goal = PassSpec::Goal::kGradients});
  const std::int64_t all_logits = std::int64_t{16} * 256 * 66'000 * sizeof(float);
  CHECK(plan.activation_bytes < all_logits / 7);
}

TEST_CASE("decoding gives the logits of the whole window") {
  constexpr std::int64_t kWindow = 300;
  constexpr std::int64_t kWords = 50;
  std::vector<std::int32_t> ids(kWindow);
  for (std::int64_t step = 0; step < kWindow; ++step) ids[step] = token(step, kWords);
  for_each_device([&](Device& device) {
    const std::vector<float> window = Model(language_model(kWindow, kWords), device)
                                          .outputs(std::vector<float>(ids.begin(), ids.end()));
    Model model(language_model(4, kWords), device);
    Decoder decoder(model, kWindow);
    for (const std::vector<std::size_t>& counts :
         {std::vector<std::size_t>{1, 1, 7, 1, 290}, {3, 1}}) {
      for (const std::size_t count : counts) {
        CAPTURE(decoder.size(), count);
        const std::vector<float> logits =
            decoder.append(std::span(ids).subspan(decoder.size(), count));
        const auto end = window.begin() + decoder.size() * kWords;
        CHECK(relative_error(std::vector<double>(logits.begin(), logits.end()),
                             std::vector<double>(end - kWords, end)) < 1e-5);
      }
      CHECK_THROWS_WITH(decoder.append(ids), mentions("has room for 300"));
      decoder.clear();
    }
  });
}

TEST_CASE("a decoder names the layer that cannot decode") {
  for_each_device([&](Device& device) {
    Model causal(language_model(4, 9), device);
    CHECK_THROWS_WITH(Decoder(causal, 321), mentions("layer positions: has 320 positions"));
    Model both_ways(language_model(4, 9, losses::next_word(), false), device);
    CHECK_THROWS_WITH(Decoder(both_ways, 4),
                      mentions("layer first: cannot take a sequence step by step"));
  });
}

}  // namespace

}  // namespace halay::test
