// Trains under mpirun, and injects the named fault at step 5:  inject_fault FAULT RUN_FOLDER
#include <halay/halay.h>

#include <cmath>
#include <iostream>
#include <thread>

#include "core/base/log.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

void train(const std::string& fault, const Path& run) {
  Context job = init({.device = DeviceKind::kCpu, .timeout = Seconds(4)});
  Model model(models::mnist_cnn({8, 8, 1}), job.device());
  DistributedOptimizer optimizer(Adam{}, model, job.world());
  Loader loader(std::make_shared<NumberedSamples>(60, Shape{8, 8, 1}, 10), {.global_batch = 6},
                job.world(), job.device());
  for (const Batch& batch : loader.epoch(1)) {
    const auto now = [&](std::string_view name) {
      return fault == name && batch.step == 5 && job.rank() == 1;
    };
    if (now("throw")) throw std::runtime_error("planted");
    if (now("exit")) std::_Exit(0);
    if (now("skip")) std::this_thread::sleep_for(Seconds(120));
    if (now("nan")) batch.tensors[0].values.as<float>()[3] = NAN;
    if (now("flip")) model.weights().data[40] ^= std::byte{1};
    if (fault == "slow" && batch.step == 5)
      run_on_root(job.world(), [] { std::this_thread::sleep_for(Seconds(6)); });
    model.forward_backward(batch);
    const NamedTensors before = model.state();
    try {
      optimizer.step();
    } catch (const Error&) {
      if (model.state() != before) std::cout << "the update was applied\n";
      throw;
    }
    save_checkpoint(run, model, optimizer, job.world());
  }
  job.close();
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  try {
    if (argc == 3) halay::test::train(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    halay::log::error(error.what());
    return 1;
  }
}
