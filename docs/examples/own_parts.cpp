// A layer and a data set of your own:  mpirun -np 2 own_parts
#include <halay/halay.h>

#include <cmath>
#include <iostream>

namespace {

namespace ops = halay::ops;

/// Points on a grid, labelled by whether they lie inside a circle.
class Circle final : public halay::Dataset {
 public:
  std::int64_t size() const override { return kSide * kSide; }
  halay::Shape sample_shape() const override { return {2}; }
  std::int64_t classes() const override { return 2; }

  double read(std::int64_t index, std::span<float> point) const override {
    const std::int64_t row = index / kSide;
    point[0] = 2 * static_cast<float>(row) / kSide - 1;
    point[1] = 2 * static_cast<float>(index % kSide) / kSide - 1;
    return std::hypot(point[0], point[1]) < 0.8F ? 1 : 0;
  }

 private:
  static constexpr std::int64_t kSide = 64;
};

/// x + x W, with W starting at zero. A layer only emits ops, so it runs on every device.
class Mixer final : public halay::Layer {
 public:
  halay::LayerSpec describe(const std::vector<halay::Shape>& inputs) const override {
    const std::int64_t width = inputs.at(0).at(0);
    return {.output = {width}, .parameters = {{.name = "weight", .shape = {width, width}}}};
  }

  ops::Operand forward(const halay::LayerCall& call, halay::OpSink& sink) const override {
    return mixed(call.inputs[0], call.parameters[0], false, sink);
  }

  ops::Operands backward(const halay::LayerCall& call, halay::OpSink& sink) const override {
    sink.emit(ops::MatrixProduct{.left = call.inputs[0],
                                 .right = call.output_gradient,
                                 .product = call.parameter_gradients[0],
                                 .transpose_left = true,
                                 .write = call.write});
    return {mixed(call.output_gradient, call.parameters[0], true, sink)};
  }

 private:
  static ops::Operand mixed(const ops::Operand& x, const ops::Operand& weight, bool transpose,
                            halay::OpSink& sink) {
    ops::Operand result = sink.temporary(x.shape);
    sink.emit(ops::MatrixProduct{
        .left = x, .right = weight, .product = result, .transpose_right = transpose});
    sink.emit(ops::Add{.left = x, .right = result, .sum = result});
    return result;
  }
};

}  // namespace

int main() {
  halay::Context job = halay::init();
  const halay::DataSplits data = halay::hold_out_tenth(std::make_shared<Circle>());

  halay::Graph graph("circle", {2});
  graph.add("in", halay::layers::dense(32));
  graph.add("mix", std::make_shared<Mixer>());
  graph.add("relu", halay::layers::relu());
  graph.add("out", halay::layers::dense(2));

  halay::Model model(graph, job.device());
  halay::DistributedOptimizer optimizer(halay::Adam{.lr = 5e-3}, model, job.world());
  halay::broadcast_parameters(model, job.world());
  halay::Loader loader(data.train, {.global_batch = 64}, job.world(), job.device());
  for (const halay::Batch& batch : loader.steps({1, 501})) {
    model.forward_backward(batch);
    optimizer.step();
  }
  const halay::Score score = halay::Evaluator(data.test, model, job.world()).evaluate();
  if (job.rank() == 0) std::cout << score.accuracy() << '\n';
  job.close();
}
