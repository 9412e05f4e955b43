// One training step's exchange on halay's own engine, under SimGrid:  scaling MODEL BATCH TFLOPS
#include <mpi.h>
#include <unistd.h>

#include <iostream>

#include "collectives/engine/engine.h"
#include "collectives/transport/mpi_transport.h"
#include "core/base/text.h"
#include "core/optim/distributed_optimizer.h"
#include "models/catalog.h"

namespace {

using namespace halay;  // NOLINT(google-build-using-namespace)

/// Waits in simulated time, where polling would cost minutes of real time.
class SimulatedTransport final : public collectives::MpiTransport {
 public:
  using MpiTransport::MpiTransport;
  void pause(Seconds /*idle*/) override { wait_for_any(); }
};

/// The multiply-adds of one sample's forward pass, by node.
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

class Step {
 public:
  Step(const std::string& model, Communicator& world)
      : definition_(*models::find(model)),
        graph_(definition_.build(definition_.workload.sample, definition_.workload.classes)),
        layout_(graph_),
        work_(work_of(graph_)),
        world_(world),
        // All ranks' gradients are folded onto the same few pages, so their values mean nothing.
        gradients_{static_cast<std::byte*>(SMPI_SHARED_MALLOC(4 * layout_.elements())),
                   layout_.elements(), DataType::kFloat32} {}

  std::int64_t gradient_bytes() const { return gradients_.bytes(); }

  /// Forward takes one unit for each multiply-add, and backward two.
  double compute_units() const { return units_until(0); }

  /// Each bucket starts once backward has passed its layers, and the bucket before it has ended.
  double seconds(double seconds_per_unit) {
    world_.barrier();
    const double start = MPI_Wtime();
    for (const Range bucket :
         gradient_buckets(layout_, DistributedOptions::kGpuBucketBytes, Compression::kNone)) {
      std::size_t first_node = graph_.nodes().size();
      for (const Parameter& parameter : layout_.parameters()) {
        if (parameter.range.overlaps(bucket)) first_node = std::min(first_node, parameter.node);
      }
      const double early = start + seconds_per_unit * units_until(first_node) - MPI_Wtime();
      if (early > 0) usleep(static_cast<useconds_t>(early * 1e6));
      world_.allreduce(gradients_.slice(bucket));
    }
    std::array taken{MPI_Wtime() - start};
    world_.allreduce(view_of(taken), ReduceOp::kMax);
    return taken[0];
  }

 private:
  double units_until(std::size_t node) const {
    double units = 0;
    for (std::size_t index = 0; index < work_.size(); ++index)
      units += work_[index] * (index >= node ? 3 : 1);
    return units;
  }

  const models::Definition& definition_;
  Graph graph_;
  ParameterLayout layout_;
  std::vector<double> work_;
  Communicator& world_;
  BufferView gradients_;
};

/// On real memory, and long enough to take the route that gradients take.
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
  Step step(arguments.at(0), world);
  const double seconds_per_unit =
      2 * std::stod(arguments.at(1)) / (std::stod(arguments.at(2)) * 1e12);
  const double exchange = step.seconds(0);
  const double overlapped = step.seconds(seconds_per_unit);
  if (world.rank() > 0) return;
  std::cout
      << fmt::format(
             R"({{"gradient_bytes":{},"exchange_seconds":{},"compute_seconds":{},"step_seconds":{}}})",
             step.gradient_bytes(), exchange, seconds_per_unit * step.compute_units(), overlapped)
      << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  simulate({argv + 1, argv + argc});
  MPI_Finalize();
  return 0;
}
