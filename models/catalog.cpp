#include "models/catalog.h"

namespace halay::models {

const std::vector<BuiltIn>& catalog() {
  static const std::vector<BuiltIn> models{
      {.name = "mnist-cnn",
       .build = mnist_cnn,
       // RMSprop's first steps move every weight by three times the rate, hence the warm-up.
       .recipe = {.optimizer = "rmsprop",
                  .learning_rate = 1e-3,
                  .scale_rate = true,
                  .batch = 100,
                  .batch_per_rank = true,
                  .warmup_steps = 30,
                  .epochs = 5},
       .classes = 10,
       .bench_sample = {28, 28, 1},
       .bench_batch = 100},
  };
  return models;
}

const BuiltIn* find(std::string_view name) {
  for (const BuiltIn& model : catalog()) {
    if (model.name == name) return &model;
  }
  return nullptr;
}

}  // namespace halay::models
