#include <functional>
#include <set>

#include "collectives/transport/lone_transport.h"
#include "core/backends/cpu/cpu_device.h"
#include "core/checkpoint/weight_file.h"
#include "halay/data/loader.h"
#include "halay/graph/layers.h"
#include "halay/models/catalog.h"
#include "halay/train/evaluator.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

// These tests cover what is refused. test_tasks.py compares the results with PyTorch's.

/// Every element of tensor i has `values[i]`.
class Constant final : public TensorDataset {
 public:
  Constant(std::vector<TensorSpec> specs, std::vector<double> values)
      : specs_(std::move(specs)), values_(std::move(values)) {}

  std::int64_t size() const override { return 4; }
  std::vector<TensorSpec> tensors() const override { return specs_; }

  void read_tensors(std::int64_t /*index*/, std::span<const BufferView> sample) const override {
    for (std::size_t i = 0; i < sample.size(); ++i) {
      visit_type(sample[i].type, [&]<class T>(T /*zero*/) {
        std::ranges::fill(sample[i].as<T>(), narrow<T>(values_[i]));
      });
    }
  }

 private:
  std::vector<TensorSpec> specs_;
  std::vector<double> values_;
};

TensorSpec features() { return {"input", {3, 2}}; }
TensorSpec tags() { return {"target", {3}, DataType::kInt32, 5}; }

Graph tagger(LossPointer loss = losses::cross_entropy()) {
  Graph graph("net", {3, 2}, std::move(loss));
  graph.add("head", layers::dense(5));
  return graph;
}

Score evaluate(Graph graph, std::vector<TensorSpec> specs, std::vector<double> values) {
  const auto device = make_cpu_device(1);
  collectives::Engine group(std::make_unique<collectives::LoneTransport>());
  Model model(std::move(graph), *device);
  return Evaluator(std::make_shared<Constant>(std::move(specs), std::move(values)), model, group)
      .evaluate();
}

TEST_CASE("a score counts samples, targets and weight apart") {
  const Score score = evaluate(tagger(), {features(), tags(), {"weight", {}}}, {0, 0, 0.5});
  CHECK(score.samples == 4);
  CHECK(score.targets == 12);
  CHECK(score.weight == 6);
  CHECK(score.accuracy() == 1);
  CHECK_THAT(score.loss(), WithinRel(std::log(5.0), 1e-6));
}

TEST_CASE("data that does not fit the model is refused with the tensor's name") {
  CHECK_THROWS_WITH(evaluate(tagger(), {features(), {"tags", {3}}}, {0, 0}),
                    "model net needs a tensor named target, but the data has only input, tags");
  CHECK_THROWS_WITH(evaluate(tagger(), {features(), {"target", {}, DataType::kInt32, 5}}, {0, 0}),
                    mentions("gives 3x5 for a sample, so its loss needs a target of 3"));
  CHECK_THROWS_WITH(evaluate(tagger(), {features(), {"target", {3}, DataType::kInt32}}, {0, 99}),
                    mentions("whether labels are classes or numbers"));
  CHECK_THROWS_WITH(evaluate(tagger(), {features(), tags(), {"weight", {2}}}, {0, 0, 1}),
                    mentions("terms of 3 for a sample, which weights of 2 do not fit"));
  CHECK_THROWS_WITH(evaluate(tagger(), {features(), tags(), tags()}, {0, 0, 0}),
                    mentions("target is listed twice"));
  CHECK_THROWS_WITH(evaluate(tagger(), {{"input", {3, 2}, DataType::kFloat64}, tags()}, {0, 0}),
                    mentions("input is float64, but must be"));
}

TEST_CASE("values that no kernel could use are refused with their sample") {
  const std::vector specs{features(), tags(), TensorSpec{"weight", {3}}};
  CHECK_THROWS_WITH(evaluate(tagger(), specs, {0, -100, 1}),
                    "sample 0 has -100 in its target, but its values run from 0 to 4");
  CHECK_THROWS_WITH(evaluate(tagger(), specs, {0, 0, -1}), mentions("-1 in its weight"));
  CHECK_THROWS_WITH(evaluate(tagger(), specs, {0, 0, NAN}), mentions("nan in its weight"));
  CHECK_THROWS_WITH(evaluate(tagger(), specs, {0, -100, 0}),
                    mentions("every target of the data to score is masked"));
}

TEST_CASE("a layer is not given integers that it would read as floats") {
  Graph graph("net", TensorSpec{"input", {3, 2}, DataType::kInt32});
  graph.add("head", layers::dense(5));
  CHECK_THROWS_WITH(
      evaluate(graph, {features(), tags()}, {0, 0}),
      mentions("layer head: op matrix_product takes a tensor of 12x2 as float32, but it is int32"));
}

TEST_CASE("a loss that ignores the weights is refused") {
  struct Unweighted final : Loss {
    LossSpec describe(const Shape& output) const override { return {.terms = output}; }
    void emit(const LossCall& call, OpSink& sink) const override {
      sink.emit(ops::ReduceLoss{.terms = call.output, .totals = call.totals});
    }
  };
  CHECK_THROWS_WITH(
      evaluate(tagger(std::make_shared<Unweighted>()), {features(), {"weight", {}}}, {0, 1}),
      "the loss of model net does not use LossCall::weights");
}

TEST_CASE("a loss whose shapes do not agree is refused") {
  struct Mistaken final : Loss {
    explicit Mistaken(bool wants_broadcast) : broadcasts(wants_broadcast) {}
    LossSpec describe(const Shape& /*output*/) const override {
      return {.targets = {{"target", {3}}}, .terms = {3}};
    }
    void emit(const LossCall& call, OpSink& sink) const override {
      if (broadcasts) sink.emit(ops::Arithmetic{{}, call.output, call.targets[0], call.output});
      sink.emit(ops::ReduceLoss{.terms = call.output, .totals = call.totals});
    }
    bool broadcasts;
  };
  const std::vector specs{features(), TensorSpec{"target", {3}}};
  CHECK_THROWS_WITH(evaluate(tagger(std::make_shared<Mistaken>(true)), specs, {0, 0}),
                    mentions("cannot combine tensors of 4x3x5 and 4x3"));
  CHECK_THROWS_WITH(evaluate(tagger(std::make_shared<Mistaken>(false)), specs, {0, 0}),
                    mentions("sums 15 terms for a sample, but LossSpec::terms is 3"));
}

TEST_CASE("samples that share only one input are held out independently") {
  struct Ratings final : TensorDataset {
    std::int64_t size() const override { return 4000; }
    std::vector<TensorSpec> tensors() const override { return {{"user", {1}}, {"item", {1}}}; }
    void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
      sample[0].as<float>()[0] = static_cast<float>(index % 200);
      sample[1].as<float>()[0] = static_cast<float>(index);
    }
  };
  const DatasetPointer train = hold_out_tenth(std::make_shared<Ratings>()).train;
  std::set<float> users;
  for (std::int64_t index = 0; index < train->size(); ++index) {
    float user = 0;
    train->read(index, {&user, 1});
    users.insert(user);
  }
  CHECK(users.size() == 200);
}

TEST_CASE("weights of a built-in model with an added layer do not pass for that model's") {
  const auto device = make_cpu_device(1);
  Graph graph = models::mlp({3}, 2);
  const TensorFile plain = export_weights(Model(graph, *device));
  graph.add("more", layers::relu());
  const TensorFile extended = export_weights(Model(graph, *device));
  CHECK_NOTHROW(require_saved_layers(models::mlp({3}, 2), plain, "file"));
  CHECK_THROWS_WITH(require_saved_layers(models::mlp({3}, 2), extended, "file"),
                    mentions("has other layers than mlp"));
}

TEST_CASE("augmentation is refused where it would move an image away from its mask") {
  const auto device = make_cpu_device(1);
  const auto data = std::make_shared<Constant>(
      std::vector<TensorSpec>{{"input", {8, 8, 1}}, {"target", {8, 8}}}, std::vector<double>{0, 0});
  CHECK_THROWS_WITH(Loader(data, Sampler(4, {}, 0, 1), *device, {.augmentation = {.crop = true}}),
                    mentions("target would no longer line up"));
}

TEST_CASE("a tied tensor is saved once, and loads under either name") {
  Graph graph("net", {3});
  graph.add("words", layers::embedding(5, 2));
  graph.add("head", layers::dense(5));
  CHECK_THROWS_WITH(graph.tie("head.bias", "words.weight"), mentions("they are 5 and 5x2"));
  CHECK_THROWS_WITH(graph.tie("head.weight", "word.weight"),
                    mentions("parameter named word.weight"));
  graph.tie("head.weight", "words.weight");

  const auto device = make_cpu_device(1);
  const NamedTensors saved = Model(graph, *device, {.seed = 1}).state();
  REQUIRE(saved.size() == 2);
  NamedTensors other = saved;
  other["head.weight"] = saved.at("words.weight");
  if (GENERATE(false, true)) other.erase("words.weight");
  Model model(graph, *device);
  model.load_state(other);
  const bool is_loaded = model.state() == saved;
  CHECK(is_loaded);

  other["words.weight"] = saved.at("words.weight");
  other["head.weight"].values[3] += 1;
  CHECK_THROWS_WITH(model.load_state(other),
                    "tensors words.weight and head.weight differ, but net ties them");
}

}  // namespace

}  // namespace halay::test
