#include <array>
#include <cmath>
#include <map>

#include "core/data/dataset_views.h"
#include "core/graph/model_impl.h"
#include "halay/data/loader.h"
#include "halay/graph/layers.h"
#include "halay/graph/model.h"
#include "halay/graph/transformer_layers.h"
#include "tests/conformance/devices.h"
#include "tests/conformance/reference.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

// These tests compare a device's backward pass with central differences of the reference's forward
// pass in float64.
namespace halay::test {
namespace {

constexpr std::int64_t kRows = 3;
constexpr std::int64_t kClasses = 4;

template <class T>
std::vector<double> download(Device& device, BufferView view) {
  std::vector<T> values(view.elements);
  device.copy_now(view, view_of(values));
  return {values.begin(), values.end()};
}

class ReferenceLoss {
 public:
  ReferenceLoss(const Model& model, const Batch& batch)
      : plan_(make_plan(model.graph(), layout_of(model),
                        {.rows = kRows, .goal = PassSpec::Goal::kGradients, .dropout = true})) {
    for (const BatchTensor& tensor : batch.tensors) {
      batch_.push_back((tensor.values.type == DataType::kInt32
                            ? download<std::int32_t>
                            : download<float>)(model.device(), tensor.values));
    }
    arenas_[Arena::kWeights] = download<float>(model.device(), model.weights());
    arenas_[Arena::kTotals].resize(Model::Impl::kTotals);
    arenas_[Arena::kActivations].resize(plan_.activation_bytes / sizeof(float) + 1);
    arenas_[Arena::kGradients].resize(layout_of(model).elements());
    for (const Plan::Slot& slot : plan_.slots) {
      std::vector<double>& values =
          slot.arena == Arena::kBatch ? batch_[slot.tensor] : arenas_[slot.arena];
      tensors_.push_back(&values.at(slot.offset_bytes / sizeof(float)));
    }
  }

  double slope(std::int64_t element) {
    constexpr double kStep = 1e-6;
    double& weight = arenas_[Arena::kWeights][element];
    const double original = weight;
    weight = original + kStep;
    const double above = loss();
    weight = original - kStep;
    const double below = loss();
    weight = original;
    return (above - below) / (2 * kStep);
  }

 private:
  double loss() {
    arenas_[Arena::kTotals][0] = 0;
    for (const Plan::Step& step : plan_.steps) {
      reference::run(std::get<ops::Op>(step.action), tensors_, {});
      if (step.gradients_ready >= 0) break;  // The loss is known.
    }
    return arenas_[Arena::kTotals][0] / kRows;
  }

  Plan plan_;
  std::map<Arena, std::vector<double>> arenas_;
  std::vector<std::vector<double>> batch_;
  reference::Tensors tensors_;
};

class Ids final : public DatasetAdapter {
 public:
  using DatasetAdapter::DatasetAdapter;

  double read(std::int64_t index, std::span<float> sample) const override {
    const double label = DatasetAdapter::read(index, sample);
    for (float& value : sample) value = std::floor(std::abs(value) * kClasses);
    return label;
  }
};

void check_gradients(const Graph& graph, const std::vector<std::int64_t>& pass_counts = {1, 2}) {
  const LossTraits traits = graph.loss_spec().traits;
  DatasetPointer data = std::make_shared<NumberedSamples>(kRows, graph.sample_shape(),
                                                          traits.has_accuracy ? kClasses : 0);
  if (traits.has_perplexity) data = std::make_shared<Ids>(data);
  std::vector<double> expected;
  for_each_device([&](Device& device) {
    for (const std::int64_t passes : pass_counts) {
      Model model(graph, device, {.passes = passes});
      Loader loader(data, Sampler(kRows, {.global_batch = kRows}, 0, 1), device);
      const Batch batch = *loader.epoch(1);
      model.forward_backward(batch);
      const std::vector<double> actual = download<float>(device, model.gradients());
      if (expected.empty()) {
        ReferenceLoss loss(model, batch);
        for (std::int64_t i = 0; i < std::ssize(actual); ++i) expected.push_back(loss.slope(i));
      }
      for (const Parameter& parameter : layout_of(model).parameters()) {
        if (parameter.spec.statistic) continue;
        CAPTURE(parameter.name, passes);
        const auto part = [&](const std::vector<double>& all) {
          return std::span(all).subspan(parameter.range.begin, parameter.range.size());
        };
        CHECK(relative_error(part(actual), part(expected)) < 2e-5);
      }
    }
  });
}

/// Returns a graph whose first layer has parameters. Their gradient flows through the layer under
/// test, and so checks that layer's input gradient.
Graph image_stem() {
  Graph graph("test", {7, 6, 2});
  graph.add("stem", layers::convolution({.channels = 3, .size = 1}));
  return graph;
}

void add_head(Graph& graph) {
  graph.add("flatten", layers::flatten());
  graph.add("head", layers::dense(kClasses));
}

TEST_CASE("gradient check of each layer") {
  const std::map<std::string, LayerPointer> cases{
      {"convolution", layers::convolution({.channels = 4, .size = 3, .padding = 1})},
      {"strided", layers::convolution({.channels = 2, .size = 3, .stride = 2, .bias = false})},
      {"max pool", layers::max_pool({.size = 2})},
      {"overlapping max pool", layers::max_pool({.size = 3, .stride = 2, .padding = 1})},
      {"average pool", layers::average_pool({.size = 3, .stride = 2, .padding = 1})},
      {"global average pool", layers::global_average_pool()},
      {"relu", layers::relu()},
      {"dropout", layers::dropout(0.4)},
      {"flatten", layers::flatten()}};
  for (const auto& [name, layer] : cases) {
    INFO(name);
    Graph graph = image_stem();
    graph.add("layer", layer);
    add_head(graph);
    check_gradients(graph);
  }
}

TEST_CASE("gradient check of dense layers") {
  Graph graph("test", {5});
  graph.add("first", layers::dense(7));
  graph.add("second", layers::dense(kClasses));
  check_gradients(graph);
}

TEST_CASE("gradient check of a dense layer on an image's channels") {
  Graph graph = image_stem();
  graph.add("mix", layers::dense(5));
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE("gradient check of a weight that three layers share") {
  Graph graph("test", {3}, losses::next_word());
  graph.add("words", layers::embedding(kClasses, 5));
  graph.add("middle", layers::dense(kClasses));
  graph.add("last", layers::lstm({.hidden = 5, .last_only = true}));
  graph.add("head", layers::dense(kClasses));
  graph.tie("head.weight", "middle.weight");
  graph.tie("words.weight", "head.weight");
  CHECK(graph.ties() == std::map<std::string, std::string>{{"head.weight", "words.weight"},
                                                           {"middle.weight", "words.weight"}});
  check_gradients(graph);
}

TEST_CASE("gradient check of branches that meet again") {
  Graph graph = image_stem();
  const Graph::Value fork = graph.add("fork", layers::relu());
  const Graph::Value left =
      graph.add("left", layers::convolution({.channels = 3, .size = 3, .padding = 1}));
  const Graph::Value sum = graph.add("sum", layers::add(), {left, fork});
  const Graph::Value twice = graph.add("twice", layers::add(), {sum, sum});
  const Graph::Value again = graph.add("again", layers::add(), {twice, fork});
  graph.add("both", layers::concatenate(), {again, left, again});
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE(
    "gradient check of convolutions with ReLUs, which fuse only if nothing else needs the values") {
  const bool tapped = GENERATE(false, true);
  Graph graph = image_stem();
  const Graph::Value stem{1};
  graph.add("relu", layers::relu());
  const Graph::Value next =
      graph.add("next", layers::convolution({.channels = 3, .size = 3, .padding = 1}));
  if (tapped) graph.add("sum", layers::add(), {stem, next});
  add_head(graph);
  const Plan plan = make_plan(graph, ParameterLayout(graph), {.rows = kRows});
  CHECK(std::get<ops::Convolution>(std::get<ops::Op>(plan.steps[0].action)).relu == !tapped);
  check_gradients(graph);
}

TEST_CASE("gradient check of batch norm") {
  Graph graph("test", {7, 6, 2});
  graph.add("stem", layers::convolution({.channels = 3, .size = 3, .bias = false}));
  graph.add("norm", layers::batch_norm());
  add_head(graph);
  check_gradients(graph, {1});
}

TEST_CASE("gradient check of regression") {
  Graph graph("test", {5}, losses::mean_squared_error());
  graph.add("first", layers::dense(7));
  graph.add("second", layers::dense(1));
  check_gradients(graph);
}

TEST_CASE("gradient check of a block of GPT-2") {
  Graph graph("test", {5}, losses::next_word());
  graph.add("words", layers::embedding(kClasses, 6));
  const Graph::Value stream = graph.add("positions", layers::learned_positions(7, 0.5));
  graph.add("norm", layers::layer_norm());
  graph.add("packed", layers::dense({.outputs = 18, .transposed = true}));
  const Graph::Value mixed =
      graph.add("attention", layers::attention({.heads = 2, .causal = true, .dropout = 0.3}));
  graph.add("sum", layers::add(), {stream, mixed});
  graph.add("gelu", layers::activation(layers::ActivationFunction::kGeluTanh));
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE("gradient check of a block of Llama, with a padding mask") {
  Graph graph("test", {5}, losses::next_word());
  graph.add("words", layers::embedding(kClasses, 8));
  const Graph::Value norm = graph.add("norm", layers::rms_norm());
  const auto project = [&](const std::string& name, std::int64_t outputs) {
    return graph.add(name, layers::dense({.outputs = outputs, .bias = false}), {norm});
  };
  const LayerPointer rotary = layers::rotary_positions({.head_size = 4, .base = 10});
  const Graph::Value queries = graph.add("turned queries", rotary, {project("queries", 8)});
  const Graph::Value keys = graph.add("turned keys", rotary, {project("keys", 4)});
  // The ids are their own mask, so id 0 is padding.
  const Graph::Value mixed = graph.add("attention", layers::attention({.heads = 2, .key_heads = 1}),
                                       {queries, keys, project("values", 4), Graph::input()});
  graph.add("gated", layers::activation(layers::ActivationFunction::kSilu),
            {project("gate", 8), mixed});
  graph.add("down", layers::dense(3));
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE("gradient check of a transformer whose activations lie in its gradients") {
  Graph graph("test", {2, 16});
  for (const std::string block : {"first ", "second ", "third "}) {
    graph.add(block + "packed", layers::dense(48));
    graph.add(block + "attention", layers::attention({.heads = 2}));
  }
  add_head(graph);
  const auto bytes = [&](ops::Write write) {
    return make_plan(graph, ParameterLayout(graph),
                     {.rows = kRows, .goal = PassSpec::Goal::kGradients, .write = write})
        .activation_bytes;
  };
  CHECK(bytes(ops::Write::kReplace) < bytes(ops::Write::kAdd));
  check_gradients(graph);
}

TEST_CASE("gradient check of the ends of a ViT") {
  Graph graph = image_stem();
  graph.add("patches", layers::patch_embedding({.size = 3, .width = 6, .initial_deviation = 0.3}));
  graph.add("attention", layers::attention({.heads = 1}));
  graph.add("class token", layers::first_step());
  graph.add("gelu", layers::activation(layers::ActivationFunction::kGelu));
  graph.add("head", layers::dense(kClasses));
  check_gradients(graph);
}

TEST_CASE("gradient check of the layers that enlarge an image") {
  const bool bilinear = GENERATE(false, true);
  Graph graph("test", {7});
  graph.add("spread", layers::dense(12));
  graph.add("image", layers::reshape({2, -1, 2}));
  graph.add("up", layers::upsample(2, bilinear));
  graph.add("tanh", layers::tanh());
  graph.add("wide", layers::transposed_convolution(
                        {.channels = 3, .size = 3, .padding = 1, .output_padding = 1}));
  graph.add("sigmoid", layers::sigmoid());
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE("gradient check of 1-D convolutions") {
  Graph graph("test", {11, 2});
  graph.add("first", layers::convolution_1d({.channels = 3, .size = 2}));
  graph.add("second",
            layers::convolution_1d({.channels = 4, .stride = 2, .padding = 3, .dilation = 2}));
  graph.add("mean", layers::global_average_pool());
  add_head(graph);
  check_gradients(graph);
}

TEST_CASE("gradient check of an embedding and LSTMs, with and without their dropout") {
  const bool bidirectional = GENERATE(false, true);
  const double rate = GENERATE(0.0, 0.3);
  CAPTURE(bidirectional, rate);
  Graph graph("test", {4}, losses::next_word());
  graph.add("words", layers::embedding(kClasses, 5));
  graph.add("steps", layers::lstm({3, bidirectional, false, rate, rate}));
  graph.add("last", layers::lstm({4, bidirectional, true, rate, rate}));
  graph.add("head", layers::dense(kClasses));
  check_gradients(graph);
}

}  // namespace
}  // namespace halay::test
