#include "collectives/transport/lone_transport.h"
#include "core/backends/cpu/cpu_device.h"
#include "core/graph/buckets.h"
#include "core/graph/model_impl.h"
#include "halay/data/loader.h"
#include "halay/graph/layers.h"
#include "halay/graph/transformer_layers.h"
#include "halay/models/catalog.h"
#include "halay/optim/rate_schedule.h"
#include "halay/parallel/distributed_optimizer.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using collectives::Engine;
using collectives::LoneTransport;

Graph small_cnn() { return models::mnist_cnn({8, 8, 1}); }

DatasetPointer small_images() { return std::make_shared<NumberedSamples>(23, Shape{8, 8, 1}, 10); }

TEST_CASE("rate schedules") {
  using Decay = RateSchedule::Decay;
  const auto rates = [](std::int64_t warmup, Decay decay, const std::vector<double>& expected) {
    const RateSchedule schedule{100, warmup, decay, std::ssize(expected)};
    for (std::int64_t step = 1; step <= schedule.total_steps; ++step) {
      CHECK_THAT(schedule.at(step), WithinAbs(expected[step - 1], 1e-9));
    }
  };
  rates(4, Decay::kConstant, {25, 50, 75, 100, 100});
  rates(0, Decay::kStep, {100, 100, 100, 100, 10, 10, 1, 1});
  rates(2, Decay::kCosine, {50, 100, 100, 75, 25});
}

TEST_CASE("the cosine ends at its minimum, and never rises to it") {
  const RateSchedule schedule{100, 2, RateSchedule::Decay::kCosine, 5, 20};
  const std::vector<double> expected{50, 100, 100, 80, 40, 20};
  for (std::int64_t step = 1; step <= 6; ++step)
    CHECK_THAT(schedule.at(step), WithinAbs(expected[step - 1], 1e-9));
  CHECK(RateSchedule{10, 0, RateSchedule::Decay::kCosine, 5, 20}.at(5) == 10);
}

TEST_CASE("buckets close at the first tensor's end past their size") {
  const std::vector<std::int64_t> ends{2, 5, 30, 32, 33};
  CHECK(plan_buckets(ends, 5) == std::vector<Range>{{0, 5}, {5, 30}, {30, 33}});
}

/// A communicator of one rank that inspects the gradients whenever a bucket's allreduce starts.
class WatchingGroup final : public Communicator {
 public:
  explicit WatchingGroup(BufferView gradients) : gradients_(gradients) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::string host_of(int /*rank*/) const override { return ""; }
  void set_timeout(Seconds /*timeout*/) override {}
  bool set_excused(bool /*excused*/) override { return false; }
  void set_algorithm(Algorithm /*algorithm*/) override {}
  void abandon() noexcept override {}
  Buffer allocate(std::int64_t /*elements*/, DataType /*type*/) override { return {}; }
  std::unique_ptr<Communicator> split(int /*color*/, int /*key*/) override { return nullptr; }

  Work start(const Collective& collective) override {
    if (collective.buffer.type == DataType::kFloat32) {
      const std::int64_t begin = collective.buffer.as<float>().data() - arena().data();
      sightings.push_back(
          {{begin, begin + collective.buffer.elements}, {arena().begin(), arena().end()}});
    }
    return {};
  }

  std::span<float> arena() const { return gradients_.as<float>(); }

  struct Sighting {
    Range bucket;
    std::vector<float> arena;
  };
  std::vector<Sighting> sightings;

 private:
  void finish(std::int64_t /*ticket*/) override {}

  BufferView gradients_;
};

TEST_CASE("buckets are slices of the arena, and start when final but before backward ends") {
  const auto device = make_cpu_device(1);
  Model model(small_cnn(), *device, {.passes = GENERATE(1, 2)});
  WatchingGroup group(model.gradients());
  const DistributedOptimizer optimizer(Sgd{}, model, group, {.bucket_bytes = 1024});
  Loader loader(small_images(), {.global_batch = 6}, group, *device);
  model.forward_backward(*loader.epoch(1));

  REQUIRE(group.sightings.size() == 4);
  std::int64_t end = 0;
  for (const auto& [bucket, arena] : group.sightings) {
    CHECK(bucket.begin == std::exchange(end, bucket.end));
    const auto settled = std::mismatch(arena.begin(), arena.end(), group.arena().begin()).first;
    CHECK(settled - arena.begin() >= bucket.end);
    CHECK((settled == arena.end()) == (bucket.end == layout_of(model).elements()));
  }
}

TEST_CASE("any rank count gives one rank's weights, with dropout and accumulation") {
  const auto train = [](int ranks, std::int64_t passes) {
    return gather_ranks(ranks, [&](Communicator& group) {
      const auto device = make_cpu_device(1);
      Model model(small_cnn(), *device, {.passes = passes});
      DistributedOptimizer optimizer(Sgd{.lr = 0.1, .momentum = 0.5}, model, group);
      // The epoch's last batch has 2 samples, which leaves some ranks without any.
      Loader loader(small_images(), {.global_batch = 7}, group, *device);
      for (const Batch& batch : loader.steps({1, 7})) {
        model.forward_backward(batch);
        optimizer.step();
      }
      const std::span weights = model.weights().as<float>();
      return std::vector<float>(weights.begin(), weights.end());
    })[ranks - 1];
  };
  const std::vector<float> expected = train(1, 1);
  for (const auto& [ranks, passes] : {std::pair{3, 1}, {5, 1}, {1, 3}, {3, 2}}) {
    const std::vector<float> actual = train(ranks, passes);
    float error = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      error = std::max(error, std::abs(actual[i] - expected[i]));
    }
    CHECK(error < 1e-6);
  }
}

/// Backward finishes its tensors in this order: a matrix, three vectors, and two matrices.
Graph small_transformer() {
  Graph graph("small", {4, 6});
  graph.add("first", layers::dense({.outputs = 6, .bias = false}));
  graph.add("qkv", layers::dense({.outputs = 18, .bias = false}));
  graph.add("attention", layers::attention({.heads = 2}));
  graph.add("norm", layers::layer_norm());
  graph.add("token", layers::first_step());
  graph.add("head", layers::dense(3));
  return graph;
}

std::vector<float> weights_after_clipped_steps(const Optimizer& rule, Graph graph) {
  const auto device = make_cpu_device(1);
  Engine group(std::make_unique<LoneTransport>());
  const auto data = std::make_shared<NumberedSamples>(8, graph.sample_shape(), 3);
  Model model(std::move(graph), *device);
  DistributedOptimizer optimizer(rule, model, group, {.clip_norm = 0.01});
  Loader loader(data, {.global_batch = 4}, group, *device);
  for (const Batch& batch : loader.epoch(1)) {
    model.forward_backward(batch);
    optimizer.step();
    CHECK(optimizer.score().gradient_norm > 0.01);
  }
  const std::span weights = model.weights().as<float>();
  return {weights.begin(), weights.end()};
}

TEST_CASE("weight decay cuts the update into as few kernels as it can") {
  const auto runs_of = [](Optimizer rule, Graph graph) {
    std::string runs;
    std::int64_t elements = 0;
    rule.compile = [&, compile = rule.compile](Device& device, const UpdateOperands& operands) {
      runs += operands.decays ? "decayed " : "spared ";
      elements += operands.weights.elements();
      CHECK(operands.gradient_factor.present());
      return compile(device, operands);
    };
    const auto weights = weights_after_clipped_steps(rule, std::move(graph));
    CHECK(elements == std::ssize(weights));
    return runs;
  };
  CHECK(runs_of(AdamW{}, small_transformer()) == "decayed spared decayed ");
  CHECK(runs_of(AdamW{.weight_decay = 0}, small_transformer()) == "decayed ");
  CHECK(runs_of(AdamW{}, small_cnn()) == "decayed ");
}

/// Plain SGD that knows nothing of `gradient_factor` or `decays`, and counts its kernels.
Kernel plain_descent(Device& device, const UpdateOperands& operands, int& kernels) {
  ++kernels;
  return device.compile(ops::SgdUpdate{operands.weights, operands.gradients});
}

struct OwnRule {
  static constexpr std::string_view kName = "own";
  double lr = 0;
  int* kernels = nullptr;

  static std::vector<std::string> state_names() { return {}; }
  Kernel compile(Device& device, const UpdateOperands& operands) const {
    return plain_descent(device, operands, *kernels);
  }
};

struct DerivedRule : Sgd {
  int* kernels = nullptr;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  Kernel compile(Device& device, const UpdateOperands& operands) const {
    return plain_descent(device, operands, *kernels);
  }
};

TEST_CASE("a user's rule gets the whole arenas, clipped to the bits of a built-in rule") {
  int kernels = 0;
  const Optimizer own = OwnRule{0.5, &kernels};
  const Optimizer derived = DerivedRule{{.lr = 0.5, .weight_decay = 0.1}, &kernels};
  const auto expected = weights_after_clipped_steps(Sgd{.lr = 0.5}, small_transformer());
  for (const Optimizer& rule : {own, derived}) {
    const bool is_same = weights_after_clipped_steps(rule, small_transformer()) == expected;
    CHECK(is_same);
    CHECK(std::exchange(kernels, 0) == 1);
  }
}

TEST_CASE("a loop that skips a call is told so") {
  const auto device = make_cpu_device(1);
  Engine group(std::make_unique<LoneTransport>());
  Model model(small_cnn(), *device);
  DistributedOptimizer optimizer(Sgd{}, model, group);
  Loader loader(small_images(), {.global_batch = 2}, group, *device);
  const Batch batch = *loader.epoch(1);
  CHECK_THROWS_WITH(optimizer.step(), mentions("before forward_backward"));
  model.forward_backward(batch);
  CHECK_THROWS_WITH(model.forward_backward(batch), mentions("twice without step"));
}

}  // namespace
}  // namespace halay::test
