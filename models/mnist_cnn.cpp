#include "core/graph/layers.h"
#include "models/catalog.h"

namespace halay::models {

Graph mnist_cnn(const Shape& sample, std::int64_t classes) {
  Graph graph("mnist-cnn", sample);
  // Pooling before ReLU gives the same values for a quarter of the work.
  graph.add("conv1", layers::convolution({.channels = 32, .size = 5, .padding = 2}));
  graph.add("pool1", layers::max_pool({.size = 2}));
  graph.add("relu1", layers::relu());
  graph.add("conv2", layers::convolution({.channels = 64, .size = 5, .padding = 2}));
  graph.add("pool2", layers::max_pool({.size = 2}));
  graph.add("relu2", layers::relu());
  graph.add("flatten", layers::flatten());
  graph.add("fc1", layers::dense(1024));
  graph.add("relu3", layers::relu());
  graph.add("dropout", layers::dropout(0.5));
  graph.add("fc2", layers::dense(classes));
  return graph;
}

}  // namespace halay::models
