// Trains a small transformer through the library, for test_language_records.py to repeat.
//   language_task FOLDER OPTIMIZER clipped|unclipped|split|local-steps VOCABULARY STEPS
// FOLDER/data.safetensors has the data. The first weights go to FOLDER/first.safetensors.
#include <halay/halay.h>

#include <iostream>

#include "tests/program/file_tensors.h"

namespace halay::test {
namespace {

constexpr double kDecay = 0.5;

Graph language_model(std::int64_t vocabulary) {
  Graph graph("language", TensorSpec{"input", {6}, DataType::kInt32}, losses::next_word());
  const Graph::Value words = graph.add("words", layers::embedding(vocabulary, 8));
  graph.add("norm", layers::layer_norm());
  graph.add("qkv", layers::dense({.outputs = 24, .bias = false}));
  graph.add("attention", layers::attention({.heads = 2, .causal = true}));
  const Graph::Value attended = graph.add("projection", layers::dense(8));
  graph.add("sum", layers::add(), {words, attended});
  // A wide layer's default weights are so small that the norm would move by a few roundings only.
  graph.add("head", layers::dense({.outputs = vocabulary, .initial_deviation = 0.3}));
  return graph;
}

Optimizer optimizer_named(const std::string& name) {
  if (name == "sgd") return Sgd{.lr = 0.2, .momentum = 0.9, .weight_decay = kDecay};
  if (name == "rmsprop") return RmsProp{.lr = 0.02, .weight_decay = kDecay};
  if (name == "adam") return Adam{.lr = 0.02, .weight_decay = kDecay};
  return AdamW{.lr = 0.02, .weight_decay = kDecay};
}

void train(const Path& folder, const Optimizer& rule, const std::string& variant,
           std::int64_t vocabulary, std::int64_t steps) {
  Context job = init();
  const auto data = std::make_shared<FileTensors>(
      folder / "data.safetensors",
      std::vector<TensorSpec>{{"input", {}, DataType::kInt32, vocabulary},
                              {"target", {}, DataType::kInt32, vocabulary},
                              {"weight"}});
  std::optional<Split> split;
  if (variant == "split") split.emplace(job.world(), job.size());
  Model model(language_model(vocabulary), job.device(), {.split = split ? &*split : nullptr});
  save_weights(folder / "first.safetensors", model, job.world());
  DistributedOptimizer optimizer(rule, model, job.world(),
                                 {.clip_norm = variant == "unclipped" ? 0 : 0.3,
                                  .sync = {.every = variant == "local-steps" ? 2 : 0}});
  Loader loader(data, {.global_batch = 7, .shuffle = false}, model.replicas_in(job.world()),
                job.device());
  const RateSchedule cosine{
      .decay = RateSchedule::Decay::kCosine, .total_steps = 4, .minimum = rule.learning_rate / 10};
  Trainer(job.world(), folder / "run")
      .fit(model, optimizer, loader, {.validation = data},
           {.steps = steps, .schedule = cosine, .log_every = 1});
  if (split) split->close();
  job.close();
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    if (argc != 6) return 2;
    halay::test::train(argv[1], halay::test::optimizer_named(argv[2]), argv[3], std::stoll(argv[4]),
                       std::stoll(argv[5]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
