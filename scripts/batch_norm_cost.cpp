// Measures how much speed resnet18 loses to synchronised batch norm. Two models step alternately,
// since a machine's speed varies by more than that cost between two runs of `halay bench train`.
//   cmake --build build --target batch_norm_cost && mpirun -np 2 build/bin/batch_norm_cost
#include <halay/halay.h>

#include <algorithm>
#include <iostream>

#include "core/base/random.h"

namespace {

using namespace halay;

constexpr std::int64_t kBatchOfARank = 8;
constexpr std::int64_t kWarmupSteps = 2;
constexpr std::int64_t kSteps = 60;

class Noise final : public Dataset {
 public:
  std::int64_t size() const override { return 1 << 16; }
  Shape sample_shape() const override { return {224, 224, 3}; }
  std::int64_t classes() const override { return 1000; }

  double read(std::int64_t index, std::span<float> sample) const override {
    const Random random(index, RandomPurpose::kSyntheticData);
    for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = random.uniform(i);
    return static_cast<double>(index % classes());
  }
};

struct Replica {
  Replica(Context& job, bool shares)
      : model(models::resnet18(), job.device(), {.sync_batch_norm = shares}),
        optimizer(Sgd{.lr = 1e-4, .momentum = 0.9}, model, job.world()) {}

  double seconds_for(const Batch& batch, Communicator& world) {
    const Stopwatch clock;
    model.forward_backward(batch);
    optimizer.step();
    optimizer.score();
    world.barrier();
    return clock.elapsed().count();
  }

  Model model;
  DistributedOptimizer optimizer;
};

void compare(Context& job) {
  Replica shared(job, true);
  Replica own(job, false);
  Loader loader(std::make_shared<Noise>(), {.global_batch = kBatchOfARank * job.size()},
                job.world(), job.device());
  const Batch batch = *loader.steps({1, 2});
  std::vector<double> ratios;
  double shared_total = 0;
  double own_total = 0;
  for (std::int64_t step = -kWarmupSteps; step < kSteps; ++step) {
    const double with = shared.seconds_for(batch, job.world());
    const double without = own.seconds_for(batch, job.world());
    if (step < 0) continue;
    ratios.push_back(without / with);
    shared_total += with;
    own_total += without;
  }
  std::sort(ratios.begin(), ratios.end());
  if (job.rank() > 0) return;
  std::cout << "speed with synchronised batch norm, relative to without: " << ratios[kSteps / 2]
            << " in the median pair, " << own_total / shared_total << " over all\n";
}

}  // namespace

int main() {
  Context job = init();
  compare(job);
  job.close();
}
