// Times halay's engine under SimGrid, and predicts training steps from that:
//   scaling TFLOPS [MODEL BATCH]...
#include <mpi.h>

#include <iostream>

#include "collectives/engine/engine.h"
#include "collectives/transport/mpi_transport.h"
#include "core/base/text.h"
#include "core/parallel/buckets.h"
#include "core/parallel/gradient_reducer.h"
#include "halay/models/catalog.h"
#include "halay/parallel/distributed_optimizer.h"

namespace {

using namespace halay;  // NOLINT(google-build-using-namespace)

/// A transport that blocks in simulated time, since polling would cost minutes of real time.
class SimulatedTransport final : public collectives::MpiTransport {
 public:
  using MpiTransport::MpiTransport;
  void pause(Seconds /*idle*/) override { wait_for_any(); }

  // No rank can fail in a simulation, so stall probes are dropped.
  void send_probe(int /*peer*/, const collectives::ProbeMessage& /*probe*/) override {}
  std::optional<std::pair<int, collectives::ProbeMessage>> receive_probe() override {
    return std::nullopt;
  }
};

/// Returns each node's multiply-adds in the forward pass of one sample.
std::vector<double> work_of(const Graph& graph) {
  std::vector<double> work;
  for (const Graph::Node& node : graph.nodes()) {
    const bool multiplies =
        !node.spec.parameters.empty() && node.spec.parameters[0].shape.size() > 1;
    const std::int64_t places = element_count(node.spec.output) / node.spec.output.back();
    work.push_back(multiplies
                       ? static_cast<double>(places * element_count(node.spec.parameters[0].shape))
                       : 0);
  }
  return work;
}

/// Models an allreduce's time as a straight line through two simulated sizes. Simulating each
/// bucket of each model on 512 ranks would take hours.
class Network {
 public:
  explicit Network(Communicator& world)
      : small_(simulated(world, kSmall)), large_(simulated(world, kLarge)) {}

  double seconds(std::int64_t elements) const {
    return small_ + (large_ - small_) * static_cast<double>(elements - kSmall) / (kLarge - kSmall);
  }

 private:
  static constexpr std::int64_t kSmall = 1 << 18;
  static constexpr std::int64_t kLarge = 1 << 22;

  static double simulated(Communicator& world, std::int64_t elements) {
    // SimGrid maps all ranks' buffers onto the same few pages, so their values are meaningless.
    const BufferView buffer{static_cast<std::byte*>(SMPI_SHARED_MALLOC(4 * elements)), elements,
                            DataType::kFloat32};
    world.barrier();
    const double start = MPI_Wtime();
    world.allreduce(buffer);
    std::array taken{MPI_Wtime() - start};
    world.allreduce(view_of(taken), ReduceOp::kMax);
    return taken[0];
  }

  double small_;
  double large_;
};

/// Predicts one training step. A bucket's allreduce starts once the backward pass has passed the
/// bucket's layers and the previous allreduce has ended.
std::string predict(const models::Definition& model, double seconds_per_multiply_add,
                    const Network& network) {
  const Graph graph = model.build(model.workload.sample, model.workload.classes);
  const ParameterLayout layout(graph);
  const std::vector<double> work = work_of(graph);
  const auto seconds_until = [&](std::size_t node) {
    double passes = 0;
    for (std::size_t index = 0; index < work.size(); ++index)
      passes += work[index] * (index >= node ? 3 : 1);
    return passes * seconds_per_multiply_add;
  };
  double exchange = 0;
  double end = 0;
  for (const Range bucket :
       gradient_buckets(layout, DistributedOptions::kGpuBucketBytes, Compression::kNone)) {
    std::size_t first_node = work.size();
    for (const Parameter& parameter : layout.parameters()) {
      if (parameter.range.overlaps(bucket)) first_node = std::min(first_node, parameter.node);
    }
    exchange += network.seconds(bucket.size());
    end = std::max(end, seconds_until(first_node)) + network.seconds(bucket.size());
  }
  return fmt::format(R"({{"gradient_bytes":{},"exchange_seconds":{},"efficiency":{}}})",
                     4 * layout.elements(), exchange, seconds_until(0) / end);
}

/// Checks the result of one allreduce on ordinary memory, which SimGrid does not alias.
void check_sums(Communicator& world) {
  std::vector<std::int64_t> values(2000);
  for (std::int64_t index = 0; index < 2000; ++index) values[index] = index * world.rank();
  world.allreduce(view_of(values));
  for (std::int64_t index = 0; index < 2000; ++index) {
    if (2 * values[index] != index * world.size() * (world.size() - 1))
      throw Error("a sum is wrong");
  }
}

void simulate(const std::vector<std::string>& arguments) {
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
  collectives::Engine world(std::make_unique<SimulatedTransport>(communicator),
                            {.segment_bytes = 1 << 20,
                             .background_thread = false,
                             .shared_memory = false,
                             .polls_before_pausing = 0,
                             .timeout = Seconds(1e6)});
  check_sums(world);
  const Network network(world);
  for (std::size_t next = 1; world.rank() == 0 && next + 1 < arguments.size(); next += 2) {
    const double seconds = 2 * std::stod(arguments[next + 1]) / (std::stod(arguments[0]) * 1e12);
    std::cout << predict(*models::find(arguments[next]), seconds, network) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  simulate({argv + 1, argv + argc});
  MPI_Finalize();
  return 0;
}
