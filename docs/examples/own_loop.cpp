// Your own network and loop:  mpirun -np 2 own_loop DATA_FOLDER RUN_FOLDER
#include <halay/halay.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  halay::Context job = halay::init();  // Joins the job and picks this rank's device.
  const halay::DataSplits data = halay::open_data(argv[1]);

  halay::Graph graph("small-cnn", data.train->sample_shape());
  graph.add("conv", halay::layers::convolution({.channels = 16, .size = 3, .padding = 1}));
  graph.add("pool", halay::layers::max_pool({.size = 2}));
  graph.add("relu", halay::layers::relu());
  graph.add("flatten", halay::layers::flatten());
  graph.add("fc", halay::layers::dense(10));

  halay::Model model(graph, job.device());
  halay::DistributedOptimizer optimizer(halay::Adam{.lr = 2e-3}, model, job.world());
  halay::broadcast_parameters(model, job.world());
  halay::load_checkpoint(argv[2], model, optimizer, job.world());  // Resumes, if it can.
  halay::Loader loader(data.train, {.global_batch = 128}, job.world(), job.device());
  halay::Evaluator evaluator(data.test, model, job.world());

  for (auto epoch = loader.sampler().epoch_of(optimizer.steps() + 1); epoch <= 2; ++epoch) {
    for (const halay::Batch& batch : loader.epoch(epoch)) {
      model.forward_backward(batch);  // Gradients enter the ring during backward.
      optimizer.step();
    }
    const halay::Score score = evaluator.evaluate();
    if (job.rank() == 0) std::cout << "epoch " << epoch << ": " << score.accuracy() << '\n';
    halay::save_checkpoint(argv[2], model, optimizer, job.world());  // Rank 0 writes.
  }
  job.close();
}
