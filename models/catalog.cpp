#include "halay/models/catalog.h"

#include "models/hugging_face/definitions.h"

namespace halay::models {
namespace {

/// The recipe's rate is 0.1 for 256 samples (Goyal et al., 2017).
Definition large_resnet(std::string name, Graph (*build)(const Shape&, std::int64_t)) {
  return {.name = std::move(name),
          .build = build,
          .head = "fc",
          .image_size = 224,
          .recipe = {.optimizer = "sgd",
                     .learning_rate = 0.0125,
                     .scale_rate = true,
                     .momentum = 0.9,
                     .weight_decay = 1e-4,
                     .batch = 32,
                     .batch_per_rank = true,
                     .warmup_steps = 200,
                     .schedule = "cosine",
                     .augment = "crop,flip,normalize",
                     .epochs = 90,
                     .flips_known_data_only = true},
          .workload = {{224, 224, 3}, 1000, 8}};
}

std::vector<Definition> all_models() {
  std::vector<Definition> models{
      {.name = "mnist-cnn",
       .build = mnist_cnn,
       .head = "fc2",
       .image_size = 28,
       // RMSprop's first steps move every weight by three times the rate, hence the warm-up.
       .recipe = {.optimizer = "rmsprop",
                  .scale_rate = true,
                  .batch = 100,
                  .batch_per_rank = true,
                  .warmup_steps = 30,
                  .epochs = 5},
       .workload = {{28, 28, 1}, 10, 100}},
      {.name = "cifar-cnn",
       .build = cifar_cnn,
       .head = "fc2",
       .recipe = {.optimizer = "sgd", .learning_rate = 0.01, .scale_rate = true, .momentum = 0.9},
       .workload = {{32, 32, 3}}},
      {.name = "cifar-vgg",
       .build = cifar_vgg,
       .head = "fc2",
       .recipe = {.batch = 128},
       .workload = {{32, 32, 3}}},
      {.name = "word-lstm",
       .build = word_lstm,
       .head = "fc",
       .input = InputKind::kWords,
       .recipe = {.optimizer = "rmsprop", .batch = 256},
       .workload = {{20}, 4000, 128}},
      {.name = "mlp",
       .build = mlp,
       .head = "fc3",
       .input = InputKind::kRows,
       .recipe = {.optimizer = "adamw",
                  .learning_rate = 2e-3,
                  .batch = 32,
                  .schedule = "cosine",
                  .epochs = 40},
       .workload = {{32}}},
      large_resnet("resnet18", resnet18),
      large_resnet("resnet50", resnet50),
      {.name = "resnet20",
       .build = resnet20,
       .head = "fc",
       .recipe = {.optimizer = "sgd",
                  .learning_rate = 0.1,
                  .scale_rate = true,
                  .momentum = 0.9,
                  .weight_decay = 5e-4,
                  .batch = 128,
                  .warmup_steps = 200,
                  .schedule = "cosine",
                  .augment = "crop,flip,normalize",
                  .epochs = 60,
                  .flips_known_data_only = true},
       .workload = {{32, 32, 3}}},
  };
  for (Definition& model : hugging_face::built_in_transformers())
    models.push_back(std::move(model));
  return models;
}

}  // namespace

const std::vector<Definition>& catalog() {
  static const std::vector<Definition> models = all_models();
  return models;
}

const Definition* find(std::string_view name) {
  for (const Definition& model : catalog()) {
    if (model.name == name) return &model;
  }
  return nullptr;
}

}  // namespace halay::models
