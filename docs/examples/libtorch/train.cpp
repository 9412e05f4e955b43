// Trains a libtorch network on MNIST's files, on any number of ranks.
//   mpirun -np 3 train DATA_FOLDER WEIGHTS_FILE

#include <halay/torch.h>
#include <torch/torch.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 2) {
    std::cerr << "usage: train DATA_FOLDER WEIGHTS_FILE\n";
    return 2;
  }
  halay::Session session;
  halay::Communicator& world = session.world();
  torch::manual_seed(0);

  torch::nn::Sequential model(torch::nn::Flatten(), torch::nn::Linear(784, 128), torch::nn::Tanh(),
                              torch::nn::Linear(128, 10));
  halay::libtorch::broadcast(world, *model);
  torch::optim::Adam adam(model->parameters(), 1e-3);
  halay::libtorch::DistributedOptimizer optimizer(world, adam);

  constexpr std::size_t kGlobalBatch = 256;
  auto data = torch::data::datasets::MNIST(arguments[0]).map(torch::data::transforms::Stack<>());
  const halay::libtorch::DistributedSampler sampler(world, *data.size());
  const auto loader = torch::data::make_data_loader(std::move(data), sampler, kGlobalBatch);

  std::size_t index = 0;
  for (const auto& batch : *loader) {
    optimizer.zero_grad();
    const torch::Tensor loss =
        torch::nn::functional::cross_entropy(model->forward(batch.data), batch.target) *
        sampler.loss_weight(index++, kGlobalBatch);
    loss.backward();
    optimizer.step();
    if (index % 47 == 0) {
      halay::libtorch::allreduce(world, loss);
      if (world.rank() == 0)
        std::cout << "step " << index << ", loss " << loss.item<float>() << '\n';
    }
  }

  if (world.rank() == 0) torch::save(model, arguments[1]);
  session.close();
}
