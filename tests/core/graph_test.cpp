#include <cmath>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/tensor_pieces.h"
#include "core/graph/memory_planner.h"
#include "core/graph/model_impl.h"
#include "core/io/safetensors.h"
#include "halay/checkpoint/weights.h"
#include "halay/graph/layers.h"
#include "halay/graph/model.h"
#include "halay/models/catalog.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

TEST_CASE("a mistake in a graph names the layer and the shapes") {
  Graph graph("net", {4, 4, 3});

  CHECK_THROWS_WITH(graph.add("conv", layers::convolution({.channels = 1, .size = 5})),
                    "model net, layer conv: a 5x5 window does not fit in 4x4x3");
  const Graph::Value conv = graph.add("conv", layers::convolution({.channels = 1}));
  CHECK_THROWS_WITH(graph.add("conv", layers::relu()), mentions("the name is taken"));
  CHECK_THROWS_WITH(graph.add("sum", layers::add(), {conv, Graph::input()}),
                    mentions("cannot add 2x2x1 and 4x4x3"));

  graph.add("flatten", layers::flatten(), {Graph::input()});
  CHECK_THROWS_WITH(graph.check_complete(), mentions("layer conv: nothing uses its output"));
}

TEST_CASE("tensors that are alive together never share bytes") {
  const Random random = test_random(GENERATE(range(0, 20)));
  std::vector<Lifetime> tensors;
  for (std::uint64_t i = 0; i < 90; i += 3) {
    const std::int64_t first = random.below(i, 20);
    tensors.push_back({1 + random.below(i + 1, 5000), {first, first + 1 + random.below(i + 2, 6)}});
  }
  const MemoryPlan plan = plan_memory(tensors);
  const auto bytes_of = [&](std::size_t i) {
    return Range{plan.offsets[i], plan.offsets[i] + tensors[i].bytes};
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    CHECK(bytes_of(i).begin % Buffer::kAlignmentBytes == 0);
    CHECK(bytes_of(i).end <= plan.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      if (tensors[i].ops.overlaps(tensors[j].ops)) CHECK_FALSE(bytes_of(i).overlaps(bytes_of(j)));
    }
  }
}

TEST_CASE("a chain of tensors needs room for only two") {
  CHECK(plan_memory({{1024, {0, 2}}, {1024, {1, 3}}, {1024, {2, 4}}, {1024, {3, 5}}}).bytes ==
        2048);
}

TEST_CASE("weights start Glorot-uniform, and biases at zero") {
  NamedTensors weights = ParameterLayout(models::mnist_cnn()).initial_values(0);
  fetch_all(weights);
  for (const auto& [name, fans] :
       {std::pair{"conv2", 25 * (32 + 64)}, std::pair{"fc1", 3136 + 1024}}) {
    const std::vector<float>& values = weights[name + std::string(".weight")].values;
    const double bound = std::sqrt(6.0 / fans);
    double squares = 0;
    for (const double value : values) squares += value * value;
    CHECK_THAT(*std::max_element(values.begin(), values.end()), WithinRel(bound, 1e-3));
    CHECK_THAT(*std::min_element(values.begin(), values.end()), WithinRel(-bound, 1e-3));
    CHECK_THAT(squares / static_cast<double>(values.size()), WithinRel(bound * bound / 3, 0.02));
  }
  CHECK(weights["fc1.bias"].values == std::vector<float>(1024));
}

TEST_CASE("weights that do not fit change nothing") {
  const auto device = make_cpu_device(1);
  Model model(models::mnist_cnn({4, 4, 1}), *device);
  const NamedTensors before = model.state();
  NamedTensors other = layout_of(model).initial_values(1);
  fetch_all(other);
  other["conv1.bias"].values[3] = NAN;
  CHECK_THROWS_WITH(model.load_state(other), "tensor conv1.bias holds NaN or infinity");
  const bool unchanged = model.state() == before;
  CHECK(unchanged);
}

TEST_CASE("saved weights load into another model") {
  const auto device = make_cpu_device(1);
  const Model first(models::mnist_cnn({4, 4, 1}), *device, {.seed = 1});
  Model second(models::mnist_cnn({4, 4, 1}), *device, {.seed = 2});
  const auto alike = [&] { return first.state() == second.state(); };
  REQUIRE_FALSE(alike());
  const ScratchFolder folder;
  save_weights(folder.path() / "weights", first);
  load_weights(folder.path() / "weights", second);
  CHECK(alike());
}

TEST_CASE("loading and saving weights keeps the metadata that the model does not set") {
  const auto device = make_cpu_device(1);
  const ScratchFolder folder;
  Model model(models::mnist_cnn({4, 4, 1}), *device);
  for (const std::string name : {"first", "second"}) {
    model.metadata = {{"halay.data", name}, {"author", name}};
    save_weights(folder.path() / name, model);
  }
  model.metadata = {{"author", "own"}};
  for (const std::string name : {"first", "second"}) {
    load_weights(folder.path() / name, model);
    save_weights(folder.path() / "copy", model);
    const TensorFile copy = read_safetensors(folder.path() / "copy");
    CHECK(copy.note("halay.data") == name);
    CHECK(copy.note("author") == "own");
  }
}

}  // namespace
}  // namespace halay::test
