// Runs the check of <halay/torch.h> that its argument names, on three ranks. Each training loop is
// compared with plain libtorch on all ranks' data. The loops run on a GPU if there is one.

#include <halay/torch.h>
#include <torch/torch.h>

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>

namespace {

using halay::Communicator;
using halay::libtorch::DistributedOptimizer;
using halay::libtorch::DistributedSampler;
using torch::Tensor;

torch::Device device() { return torch::cuda::is_available() ? torch::kCUDA : torch::kCPU; }

torch::nn::Sequential network(int seed) {
  torch::manual_seed(seed);
  torch::nn::Sequential model(torch::nn::Linear(5, 8), torch::nn::Tanh(), torch::nn::Linear(8, 2));
  model->to(device(), torch::kFloat64);
  return model;
}

Tensor loss_of(torch::nn::Sequential& model, int rank, int step) {
  torch::manual_seed(1000 + 10 * step + rank);
  const Tensor inputs = torch::randn({4, 5}, torch::kFloat64).to(device()) + rank;
  return torch::mse_loss(model->forward(inputs), inputs.slice(1, 0, 2).sin());
}

/// One of the two runs of a loop: distributed, or plain on the losses of all ranks.
struct Run {
  Run(Communicator& world, bool is_distributed, const std::function<void(Run&)>& prepare)
      : group(world),
        model(network(is_distributed ? world.rank() : 0)),
        extra(torch::ones({2, 3}, torch::kFloat32).to(device()).t().requires_grad_()),
        adam(parameters(), torch::optim::AdamOptions(0.01).weight_decay(0.1)) {
    if (prepare) prepare(*this);
    if (is_distributed) distributed.emplace(world, adam, /*bucket_bytes=*/64);
  }

  std::vector<Tensor> parameters() const {
    std::vector<Tensor> all = model->parameters();
    all.push_back(extra);
    return all;
  }

  void backward(const std::function<Tensor(int)>& loss_of_rank) const {
    if (distributed) return loss_of_rank(group.rank()).backward();
    for (int rank = 0; rank < group.size(); ++rank) (loss_of_rank(rank) / group.size()).backward();
  }
  void backward(int step) {
    backward([&](int rank) { return loss_of(model, rank, step); });
  }
  void step() { distributed ? distributed->step() : void(adam.step()); }

  Communicator& group;
  torch::nn::Sequential model;
  /// A strided parameter of another type, which most loops do not use.
  Tensor extra;
  torch::optim::Adam adam;
  std::optional<DistributedOptimizer> distributed;
};

void compare(Communicator& world, const std::function<void(Run&, int)>& before_step,
             const std::function<void(Run&)>& prepare = {}) {
  Run found(world, true, prepare);
  Run expected(world, false, prepare);
  for (Run* run : {&found, &expected}) {
    for (int step = 0; step < 10; ++step) {
      run->adam.zero_grad(step % 3 != 0);
      before_step(*run, step);
      run->step();
    }
  }
  for (std::size_t index = 0; index < found.parameters().size(); ++index) {
    const Tensor own = found.parameters()[index];
    const double tolerance = own.is_same(found.extra) ? 1e-6 : 1e-11;
    TORCH_CHECK(own.allclose(expected.parameters()[index], 0, tolerance), "parameter ", index);
    const Tensor first = own.detach().clone();
    halay::libtorch::broadcast(world, {first});
    TORCH_CHECK(own.equal(first), "the replicas differ");
  }
}

void check_loops(Communicator& world) {
  compare(world, [](Run& run, int step) { run.backward(step); });
  compare(world, [](Run& run, int step) {
    run.backward(step);
    run.backward(step + 50);
    torch::nn::utils::clip_grad_norm_(run.parameters(), 0.1);
  });
  compare(world, [](Run& run, int step) {
    if (!run.distributed) return run.backward(step), run.backward(step + 50);
    {
      const auto local = run.distributed->no_sync();
      run.backward(step);
      if (step % 2 == 0) return run.backward(step + 50);
    }
    run.backward(step + 50);
  });
  compare(world, [](Run& run, int step) {
    run.backward([&](int rank) {
      const Tensor loss = loss_of(run.model, rank, step);
      return rank == step % 4 ? loss + (run.extra * torch::arange(2).to(device())).square().sum()
                              : loss;
    });
  });
  compare(
      world,
      [](Run& run, int step) {
        run.parameters()[0].requires_grad_(step >= 4);
        run.backward(step);
      },
      [](Run& run) { run.parameters()[0].requires_grad_(false); });
}

/// The last layer's gradient has been averaged while backward is still held at the first layer.
void check_overlap(Communicator& world) {
  const Tensor first = torch::ones(1).requires_grad_();
  const Tensor last = torch::ones(1).requires_grad_();
  torch::optim::SGD sgd(std::vector{first, last}, 0.0);
  DistributedOptimizer optimizer(world, sgd, /*bucket_bytes=*/1);
  (first * last).backward();
  optimizer.zero_grad(/*set_to_none=*/false);
  const Tensor hidden = first * 1;
  bool has_seen_mean = false;
  first.register_hook([&](const Tensor& /*gradient*/) {
    for (int tries = 0; tries < 6000 && !has_seen_mean; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      has_seen_mean = last.grad().item<float>() == 3;
    }
  });
  (hidden * last * (world.rank() == 0 ? 1 : 4)).backward();
  TORCH_CHECK(has_seen_mean);
}

void check_broadcasts(Communicator& world) {
  torch::nn::BatchNorm1d norm(3);
  const Tensor flags =
      norm->register_buffer("flags", torch::arange(6).view({2, 3}).t() < world.rank());
  torch::optim::Adam adam(norm->parameters(), 0.1 * (world.rank() + 1));
  if (world.rank() == 2) {
    norm->forward(torch::arange(6.0).view({2, 3})).square().sum().backward();
    adam.step();
  }
  halay::libtorch::broadcast(world, *norm, 2);
  halay::libtorch::broadcast(world, adam, 2);
  TORCH_CHECK(norm->num_batches_tracked.item<int>() == 1 && flags.sum().item<int>() == 2);
  TORCH_CHECK(adam.state().size() == 2 && adam.param_groups()[0].options().get_lr() == 0.1 * 3);
  norm->weight.mutable_grad() = torch::ones(3);
  adam.step();
  const Tensor highest = norm->weight.detach().clone();
  halay::libtorch::allreduce(world, highest, halay::ReduceOp::kMax);
  TORCH_CHECK(highest.equal(norm->weight));
}

/// With 11 samples in batches of 5, two ranks have none in the last batch.
void check_sampler(Communicator& world) {
  const auto alone = world.split(world.rank(), 0);
  DistributedSampler shared(world, 11, 5);
  DistributedSampler whole(*alone, 11, 5);
  std::set<std::vector<std::size_t>> batches;
  for (int epoch = 0; epoch < 2; ++epoch) {
    shared.reset();
    whole.reset();
    const auto shares_in = [](const std::vector<std::size_t>& batch) {
      const Tensor shares = torch::zeros(11, torch::kFloat64);
      for (const std::size_t sample : batch) shares[static_cast<std::int64_t>(sample)] += 1;
      return shares / shares.sum();
    };
    Tensor seen = torch::zeros(11, torch::kBool);
    for (std::size_t index = 0; index < 3; ++index) {
      const std::vector<std::size_t> batch = whole.next(5).value().indices;
      const Tensor mean = shares_in(shared.next(5).value().indices) * shared.loss_weight(index, 5);
      halay::libtorch::allreduce(world, mean);
      TORCH_CHECK(mean.allclose(shares_in(batch)));
      seen |= mean > 0;
      if (index == 0) batches.insert(batch);
    }
    TORCH_CHECK(!shared.next(5) && seen.all().item<bool>());
  }
  TORCH_CHECK(batches.size() == 2, "both epochs have the same order");
}

void check_dropped_batch(Communicator& world) {
  auto loader = torch::data::make_data_loader(
      torch::data::datasets::TensorDataset(torch::arange(11)), DistributedSampler(world, 11),
      torch::data::DataLoaderOptions(4).drop_last(true).workers(2));
  const Tensor samples = torch::zeros(1);
  for (const auto& batch : *loader) samples.add_(static_cast<double>(batch.size()));
  halay::libtorch::allreduce(world, samples, halay::ReduceOp::kSum);
  TORCH_CHECK(samples.item<float>() == 8);
}

void miss_all_parameters(Communicator& world) {
  Run run(world, true, {});
  if (world.rank() != 1) run.backward(0);
  run.step();
}

void mismatch(Communicator& world) {
  torch::optim::SGD sgd(std::vector{torch::ones(world.rank() == 2 ? 3 : 2).requires_grad_()}, 0.1);
  const DistributedOptimizer optimizer(world, sgd);
}

void freeze(Communicator& world) {
  world.set_timeout(halay::Seconds(3));
  Run run(world, true, {});
  if (world.rank() == 1) (void)std::raise(SIGSTOP);
  run.backward(0);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::map<std::string, void (*)(Communicator&)> checks{{"loops", check_loops},
                                                              {"overlap", check_overlap},
                                                              {"broadcasts", check_broadcasts},
                                                              {"sampler", check_sampler},
                                                              {"mismatch", mismatch},
                                                              {"freeze", freeze},
                                                              {"drop_last", check_dropped_batch},
                                                              {"miss", miss_all_parameters}};
  halay::Session session;
  checks.at(argv[1])(session.world());
  session.close();
}
