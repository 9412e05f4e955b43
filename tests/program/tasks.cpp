// Trains tasks that only the library can express, for test_tasks.py to repeat in PyTorch.
//   tasks tags|curves|own-loss FOLDER [accumulate|split|local-steps]
// FOLDER/data.safetensors has the data. The first weights go to FOLDER/first.safetensors.
#include <halay/halay.h>

#include <iostream>

#include "tests/program/file_tensors.h"

namespace halay::test {
namespace {

constexpr std::int64_t kWords = 11;

/// The negative log-likelihood of counts, whose log-rate is the output: exp(output) - count x
/// output.
class Poisson final : public Loss {
 public:
  LossSpec describe(const Shape& output) const override {
    return {.targets = {{"count", output}}, .terms = output};
  }

  void emit(const LossCall& call, OpSink& sink) const override {
    using enum ops::Arithmetic::Function;
    const ops::Operand rate = sink.temporary(call.output.shape);
    const ops::Operand terms = sink.temporary(call.output.shape);
    sink.emit(ops::Arithmetic{kExp, call.output, {}, rate});
    sink.emit(ops::Arithmetic{kMultiply, call.targets[0], call.output, terms});
    sink.emit(ops::Arithmetic{kSubtract, rate, terms, terms});
    if (call.output_gradient.present())
      sink.emit(ops::Arithmetic{kSubtract, rate, call.targets[0], call.output_gradient});
    sink.emit(ops::ReduceLoss{terms, call.totals, call.output_gradient, call.weights});
  }
};

Graph tagger() {
  Graph graph("tags", TensorSpec{"ids", {5}, DataType::kInt32});
  const Graph::Value words = graph.add("words", layers::embedding(kWords, 6));
  graph.add_input({"input", {5, 3}});
  const Graph::Value features = graph.add("features", layers::dense(6));
  graph.add("sum", layers::add(), {words, features});
  graph.add("head", layers::dense(kWords));
  graph.tie("head.weight", "words.weight");
  return graph;
}

/// With a width of 256, the middle layer is large enough to be split over ranks.
Graph curves(LossPointer loss, std::int64_t width) {
  Graph graph("curves", {5, 3}, std::move(loss));
  graph.add("first", layers::dense(width));
  graph.add("norm", layers::batch_norm());
  graph.add("middle", layers::dense(width + 1));
  graph.add("head", layers::dense(2));
  return graph;
}

void train(const std::string& task, const Path& folder, const std::string& variant) {
  Context job = init();
  std::vector<TensorSpec> specs{{"weight"}, {"input"}, {task == "curves" ? "target" : "count"}};
  if (task == "tags") {
    specs = {{"input"},
             {"ids", {}, DataType::kInt64, kWords},
             {"target", {}, DataType::kInt64, kWords},
             {"weight", {}, DataType::kUint8}};
  }
  const auto data = std::make_shared<FileTensors>(folder / "data.safetensors", specs);
  const LossPointer loss =
      task == "curves" ? losses::mean_squared_error() : std::make_shared<Poisson>();

  std::optional<Split> split;
  if (variant == "split") split.emplace(job.world(), job.size());
  Model model(task == "tags" ? tagger() : curves(loss, task == "curves" ? 256 : 8), job.device(),
              {.passes = variant == "accumulate" ? 2 : 1, .split = split ? &*split : nullptr});
  save_weights(folder / "first.safetensors", model, job.world());
  DistributedOptimizer optimizer(Sgd{.lr = 0.01}, model, job.world(),
                                 {.sync = {.every = variant == "local-steps" ? 1 : 0}});
  Loader loader(data, {.global_batch = 7, .shuffle = false}, model.replicas_in(job.world()),
                job.device());
  Trainer(job.world(), folder / "run")
      .fit(model, optimizer, loader, {.validation = data}, {.epochs = 2});
  if (split) split->close();
  job.close();
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    if (argc < 3) return 2;
    halay::test::train(argv[1], argv[2], argc > 3 ? argv[3] : "");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
