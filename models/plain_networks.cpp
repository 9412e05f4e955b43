#include <algorithm>
#include <map>

#include "halay/graph/layers.h"
#include "halay/models/catalog.h"

// Each model in this file is one chain of layers.
namespace halay::models {
namespace {

/// Numbers the layers as the PyTorch twins do.
class Chain {
 public:
  Chain(std::string name, const Shape& sample) : graph_(std::move(name), sample) {}

  Chain& convolve(std::int64_t channels, std::int64_t size = 3) {
    add_convolution(channels, size);
    return numbered("relu", layers::relu());
  }

  /// Pooling before ReLU gives the same values for a quarter of the work.
  Chain& convolve_and_pool(std::int64_t channels, std::int64_t size = 3) {
    add_convolution(channels, size);
    return numbered("pool", layers::max_pool({.size = 2})).numbered("relu", layers::relu());
  }

  Chain& drop(double rate) { return numbered("dropout", layers::dropout(rate)); }

  Graph classify(std::int64_t hidden, std::int64_t classes) {
    graph_.add("flatten", layers::flatten());
    numbered("fc", layers::dense(hidden)).numbered("relu", layers::relu()).drop(0.5);
    return std::move(numbered("fc", layers::dense(classes)).graph_);
  }

 private:
  void add_convolution(std::int64_t channels, std::int64_t size) {
    numbered("conv",
             layers::convolution({.channels = channels, .size = size, .padding = size / 2}));
  }

  Chain& numbered(const std::string& kind, LayerPointer layer) {
    graph_.add(kind + std::to_string(++counts_[kind]), std::move(layer));
    return *this;
  }

  Graph graph_;
  std::map<std::string, int> counts_;
};

}  // namespace

Graph mnist_cnn(const Shape& sample, std::int64_t classes) {
  return Chain("mnist-cnn", sample)
      .convolve_and_pool(32, 5)
      .convolve_and_pool(64, 5)
      .classify(1024, classes);
}

Graph cifar_cnn(const Shape& sample, std::int64_t classes) {
  Chain chain("cifar-cnn", sample);
  chain.convolve(50).convolve_and_pool(50).drop(0.25);
  chain.convolve(100).convolve_and_pool(100).drop(0.25);
  return chain.classify(512, classes);
}

Graph cifar_vgg(const Shape& sample, std::int64_t classes) {
  Chain chain("cifar-vgg", sample);
  chain.convolve(64).convolve_and_pool(64);
  chain.convolve(128).convolve(128).convolve_and_pool(128);
  chain.convolve(256).convolve(256).convolve(256);
  return chain.classify(1024, classes);
}

Graph mlp(const Shape& sample, std::int64_t classes) {
  Graph graph("mlp", sample, classes == 0 ? losses::mean_squared_error() : losses::cross_entropy());
  graph.add("flatten", layers::flatten());
  for (const std::string number : {"1", "2"}) {
    graph.add("fc" + number, layers::dense(128));
    graph.add("relu" + number, layers::relu());
  }
  graph.add("fc3", layers::dense(std::max<std::int64_t>(classes, 1)));
  return graph;
}

Graph word_lstm(const Shape& sample, std::int64_t classes) {
  Graph graph("word-lstm", TensorSpec{TensorSpec::kInput, sample, DataType::kInt32},
              losses::next_word());
  layers::LstmOptions options{
      .hidden = 128, .bidirectional = true, .input_dropout = 0.1, .recurrent_dropout = 0.5};
  graph.add("embedding", layers::embedding(classes, 64));
  graph.add("lstm1", layers::lstm(options));
  options.last_only = true;
  graph.add("lstm2", layers::lstm(options));
  graph.add("fc", layers::dense(classes));
  return graph;
}

}  // namespace halay::models
