#include <cmath>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/tensor_pieces.h"
#include "core/checkpoint/snapshot.h"
#include "core/graph/model_impl.h"
#include "halay/data/loader.h"
#include "halay/graph/layers.h"
#include "halay/models/catalog.h"
#include "halay/train/evaluator.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using Hosts = std::vector<int>;

constexpr std::int64_t kClasses = 37;

class RandomSamples final : public TensorDataset {
 public:
  RandomSamples(const Graph& graph, std::int64_t size)
      : specs_{graph.inputs()[0], graph.loss_spec().targets[0]}, size_(size) {}

  std::int64_t size() const override { return size_; }
  std::vector<TensorSpec> tensors() const override { return specs_; }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    const Random random = test_random(index);
    std::int64_t draw = 0;
    for (const BufferView& values : sample) {
      for (std::int64_t i = 0; i < values.elements; ++i) {
        if (values.type == DataType::kFloat32) {
          values.as<float>()[i] = random.uniform(draw++);
        } else {
          values.as<std::int32_t>()[i] = static_cast<std::int32_t>(random.below(draw++, kClasses));
        }
      }
    }
  }

 private:
  std::vector<TensorSpec> specs_;
  std::int64_t size_;
};

/// It has each kind of convolution kernel, batch norm, dropout and a skip connection.
Graph convolutional() {
  Graph graph("convolutional", {24, 24, 3});
  const auto block = [&](const std::string& name, std::int64_t size, std::int64_t stride) {
    graph.add(
        "conv" + name,
        layers::convolution({.channels = 18, .size = size, .stride = stride, .padding = size / 2}));
    graph.add("norm" + name, layers::batch_norm());
    return graph.add("relu" + name, layers::relu());
  };
  const Graph::Value stem = block("1", 3, 1);
  graph.add("skip", layers::add(), {block("2", 3, 1), stem});
  block("3", 1, 1);
  block("4", 3, 2);
  graph.add("flatten", layers::flatten());
  graph.add("fc1", layers::dense(50));
  graph.add("drop", layers::dropout(0.3));
  graph.add("fc2", layers::dense(kClasses));
  return graph;
}

/// The transformer has tied weights.
Graph graph_of(const std::string& name) {
  return name == "convolutional" ? convolutional() : models::find(name)->build({6}, kClasses);
}

enum class Shard : std::uint8_t { kNone, kOptimizer, kParameters };

struct Setup {
  Hosts hosts{0};
  Shard shard = Shard::kNone;
  ModelOptions model;
  int threads = 1;
  Compression compression = Compression::kNone;
};

struct Outcome {
  /// The steps' losses and gradient norms, and then an evaluation's loss.
  std::vector<double> figures;
  NamedTensors checkpoint;
};

/// Takes three steps with clipping. The second is an epoch's last, and has 5 samples.
Outcome train(const std::string& name, const Setup& setup) {
  return gather_ranks(Job(setup.hosts), [&](Communicator& group) {
    const auto device = make_cpu_device(setup.threads);
    ModelOptions options = setup.model;
    if (setup.shard == Shard::kParameters) options.shard_among = &group;
    Model model(graph_of(name), *device, options);
    DistributedOptimizer optimizer(AdamW{.epsilon = 1e-3}, model, group,
                                   {.clip_norm = 0.5,
                                    .bucket_bytes = 1 << 16,
                                    .compression = setup.compression,
                                    .shard_optimizer = setup.shard == Shard::kOptimizer});
    const auto data = std::make_shared<RandomSamples>(model.graph(), 22);
    Loader loader(data,
                  {.global_batch = 17,
                   .no_lone_sample = true,
                   .passes = options.passes,
                   .slices = options.slices},
                  group, *device);
    Outcome outcome;
    for (const Batch& batch : loader.steps({1, 4})) {
      model.forward_backward(batch);
      optimizer.step_without_waiting();
      outcome.figures.insert(outcome.figures.end(),
                             {optimizer.score().loss(), optimizer.score().gradient_norm});
    }
    outcome.figures.push_back(Evaluator(data, model, group).evaluate().loss());
    sharded_state(model, optimizer, group.size()).gather(group, [&](NamedTensors sharded) {
      outcome.checkpoint = Snapshot(model, optimizer, {}).content(std::move(sharded)).tensors;
      fetch_all(outcome.checkpoint);
    });
    return outcome;
  })[0];
}

void check_same_bits(const Outcome& found, const Outcome& expected) {
  CHECK(found.figures == expected.figures);
  CHECK((found.checkpoint == expected.checkpoint));
}

void check_close(const Outcome& found, const Outcome& expected) {
  for (std::size_t i = 0; i < expected.figures.size(); ++i)
    CHECK_THAT(found.figures.at(i), WithinAbs(expected.figures[i], 1e-4 * expected.figures[i]));
  // Three steps move a weight by up to 3e-3.
  float error = 0;
  for (const auto& [name, tensor] : expected.checkpoint) {
    for (std::size_t i = 0; i < tensor.values.size(); ++i)
      error = std::max(error, std::abs(found.checkpoint.at(name).values.at(i) - tensor.values[i]));
  }
  CHECK(error < 1e-5);
}

std::string any_model() {
  return GENERATE(as<std::string>(), "convolutional", "gpt-mini", "word-lstm");
}

TEST_CASE("a sharded optimizer gives the bits of whole replicas") {
  const std::string name = any_model();
  Setup setup{
      GENERATE(values<Hosts>({{0, 0, 0}, {0, 0, 0, 1, 1, 2, 2}})), Shard::kNone, {.passes = 2}};
  if (name == "convolutional") setup.compression = Compression::kFloat16;
  CAPTURE(name, setup.hosts);
  const Outcome whole = train(name, setup);
  setup.shard = Shard::kOptimizer;
  check_same_bits(train(name, setup), whole);
}

TEST_CASE(
    "sharded parameters give the one-rank answer, and on one host the bits of whole replicas") {
  const std::string name = any_model();
  CAPTURE(name);
  check_same_bits(train(name, {{0, 0, 0}, Shard::kParameters}), train(name, {{0, 0, 0}}));
  check_close(train(name, {{0, 1, 0, 1, 2}, Shard::kParameters, {.passes = 2}}),
              train(name, {.model = {.passes = 2}}));
}

TEST_CASE("recomputing gives the same bits") {
  const std::string name = any_model();
  const Shard shard = GENERATE(Shard::kNone, Shard::kParameters);
  CAPTURE(name, shard);
  const ModelOptions keeping{.passes = 2, .bf16 = shard == Shard::kNone};
  ModelOptions recomputing = keeping;
  recomputing.recompute = true;
  check_same_bits(train(name, {{0, 0, 0}, shard, recomputing}),
                  train(name, {{0, 0, 0}, shard, keeping}));
}

TEST_CASE("slices give the same bits on any ranks, hosts, threads and shards") {
  const std::string name = any_model();
  CAPTURE(name);
  const ModelOptions model{.slices = 7};
  const Outcome alone = train(name, {.model = model});
  check_same_bits(train(name, {{0}, Shard::kNone, model, 3}), alone);
  check_same_bits(train(name, {{0, 0}, Shard::kOptimizer, model, 2}), alone);
  check_same_bits(train(name, {{0, 1, 1}, Shard::kNone, model}), alone);
  check_same_bits(train(name, {{0, 0, 0}, Shard::kParameters, model}), alone);
  check_same_bits(train(name, {{0, 1, 2, 0, 1, 2, 0}, Shard::kParameters, model}), alone);
  // Passes of the same samples have the same statistics, and only their sum rounds differently.
  check_close(alone, train(name, {.model = {.passes = 7, .sync_batch_norm = false}}));
}

TEST_CASE("recomputing and sharding take the memory that they promise") {
  const auto [name, sample] =
      GENERATE(table<std::string, Shape>({{"gpt2", {1024}}, {"resnet50", {224, 224, 3}}}));
  CAPTURE(name);
  const Graph graph = models::find(name)->build(sample, 1000);
  const ParameterLayout layout(graph);
  const auto bytes = [&](std::int64_t rows, bool recompute, bool sharded) {
    PassSpec pass = training_pass({.recompute = recompute}, rows, true);
    pass.sharded = sharded;
    return make_plan(graph, layout, pass).activation_bytes;
  };
  CHECK(bytes(16, true, false) < bytes(16, false, false) / 2);
  // The blocks of weights and gradients are small beside the two arenas that they replace.
  CHECK(bytes(1, false, true) - bytes(1, false, false) < layout.elements() * 2 * 4 / 3);
}

TEST_CASE("a rule that may not be elementwise cannot be sharded") {
  struct Whole : Sgd {
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a user may do just this
    Kernel compile(Device& device, const UpdateOperands& operands) const {
      return Sgd::compile(device, operands);
    }
  };
  const auto errors = try_ranks(3, [](Communicator& group) {
    const auto device = make_cpu_device(1);
    Model model(convolutional(), *device);
    const DistributedOptimizer optimizer(Whole{}, model, group, {.shard_optimizer = true});
  });
  CHECK(errors ==
        std::vector<std::string>(3, "optimizer sgd cannot be sharded without kElementwise"));
}

}  // namespace
}  // namespace halay::test
