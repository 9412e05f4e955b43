// A task, a loss and a callback of your own:  mpirun -np 2 own_task RUN_FOLDER
#include <halay/halay.h>

#include <cmath>
#include <iostream>

namespace {

namespace ops = halay::ops;

/// Series of 1 to 8 points, padded to 8. The target of a point x is |x|, and a mask hides the
/// padding.
class Series final : public halay::TensorDataset {
 public:
  std::int64_t size() const override { return 2000; }

  std::vector<halay::TensorSpec> tensors() const override {
    return {{"input", {8, 1}}, {"target", {8, 1}}, {"weight", {8}, halay::DataType::kUint8}};
  }

  void read_tensors(std::int64_t index, std::span<const halay::BufferView> sample) const override {
    for (int point = 0; point < 8; ++point) {
      const float x = std::sin(static_cast<float>(8 * index + point));
      sample[0].as<float>()[point] = x;
      sample[1].as<float>()[point] = std::abs(x);
      sample[2].as<std::uint8_t>()[point] = point <= index % 8 ? 1 : 0;
    }
  }
};

/// The loss gives each term and its derivative. halay masks them, and takes the global mean.
class AbsoluteError final : public halay::Loss {
 public:
  halay::LossSpec describe(const halay::Shape& output) const override {
    return {.targets = {{"target", output}}, .terms = output, .traits = {"mean absolute error"}};
  }

  void emit(const halay::LossCall& call, halay::OpSink& sink) const override {
    using enum ops::Arithmetic::Function;
    const ops::Operand error = sink.temporary(call.output.shape);
    sink.emit(ops::Arithmetic{kSubtract, call.output, call.targets[0], error});
    if (call.output_gradient.present())
      sink.emit(ops::Arithmetic{kSign, error, {}, call.output_gradient});
    sink.emit(ops::Arithmetic{kAbs, error, {}, error});
    sink.emit(ops::ReduceLoss{error, call.totals, call.output_gradient, call.weights});
  }
};

/// It notes its decision in the checkpoint, so that running the program again trains no further.
class StopWhenGoodEnough final : public halay::Callback {
  void on_start(const halay::StartReport& report, halay::TrainerRequests& requests) override {
    if (report.checkpoint.contains("good-enough")) requests.stop = true;
  }

  void on_evaluation(const halay::EvalReport& report, halay::TrainerRequests& requests) override {
    is_good_enough_ = report.score.loss() < 0.01;
    if (is_good_enough_) requests.stop = true;
  }

  void on_save(halay::Metadata& notes) override {
    if (is_good_enough_) notes["good-enough"] = "yes";
  }

  bool is_good_enough_ = false;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  halay::Context job = halay::init();
  const halay::DataSplits data = halay::hold_out_tenth(std::make_shared<Series>());

  halay::Graph graph("series", {8, 1}, std::make_shared<AbsoluteError>());
  graph.add("hidden", halay::layers::dense(32));  // It acts on each point's last axis.
  graph.add("relu", halay::layers::relu());
  graph.add("out", halay::layers::dense(1));

  halay::Model model(graph, job.device());
  halay::DistributedOptimizer optimizer(halay::Adam{.lr = 2e-3}, model, job.world());
  halay::Loader loader(data.train, {.global_batch = 64}, job.world(), job.device());
  StopWhenGoodEnough stop;
  halay::Trainer trainer(job.world(), argv[1]);
  trainer.add(stop);
  const halay::TrainResult result = trainer.fit(model, optimizer, loader, data, {.epochs = 100});
  if (job.rank() == 0 && result.evaluation) std::cout << result.evaluation->score.loss() << '\n';
  job.close();
  return result.exit_status();
}
