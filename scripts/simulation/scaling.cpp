// Times halay's engine under SimGrid, and predicts training steps from that:
//   scaling TFLOPS [MODEL BATCH SHARD]...
#include <deque>
#include <iostream>

#include "core/base/text.h"
#include "core/graph/buckets.h"
#include "core/graph/model_impl.h"
#include "halay/models/catalog.h"
#include "halay/parallel/distributed_optimizer.h"
#include "scripts/simulation/network.h"

namespace {

using namespace halay;              // NOLINT(google-build-using-namespace)
using namespace halay::simulation;  // NOLINT(google-build-using-namespace)

std::int64_t multiply_adds(const ops::Op& op) {
  if (const auto* product = std::get_if<ops::MatrixProduct>(&op))
    return product->product.elements() * product->depth();
  if (const auto* forward = std::get_if<ops::Convolution>(&op))
    return forward->output.elements() * forward->weight.row_elements();
  if (const auto* inputs = std::get_if<ops::ConvolutionInputGradient>(&op))
    return inputs->output_gradient.elements() * inputs->weight.row_elements();
  if (const auto* weights = std::get_if<ops::ConvolutionWeightGradient>(&op))
    return weights->output_gradient.elements() * weights->weight_gradient.row_elements();
  return 0;
}

/// A rank's clock, and its collectives, which finish in order.
class Clock {
 public:
  /// Returns a ticket for `wait`.
  std::size_t start(Duration duration) {
    exchange += duration.awaited;
    queue_.push_back(duration);
    return finished_ + queue_.size();
  }

  void compute(double seconds) {
    now += seconds;
    computed += seconds;
    while (!queue_.empty() && queue_.front().in_background <= seconds)
      seconds -= pop().in_background;
    if (queue_.empty()) return;
    Duration& rest = queue_.front();
    rest.awaited *= 1 - seconds / rest.in_background;
    rest.in_background -= seconds;
  }

  void wait(std::size_t ticket = SIZE_MAX) {
    while (finished_ < ticket && !queue_.empty()) now += pop().awaited;
  }

  double now = 0;
  double computed = 0;
  /// The time of all collectives, if the rank did nothing but wait for them.
  double exchange = 0;

 private:
  Duration pop() {
    const Duration first = queue_.front();
    queue_.pop_front();
    ++finished_;
    return first;
  }

  std::deque<Duration> queue_;
  std::size_t finished_ = 0;
};

struct Network {
  int ranks;
  /// Each half of an allreduce takes half its time.
  CollectiveModel allreduce;
  /// Sharded parameters travel round one ring, on which a reduce-scatter takes as long.
  CollectiveModel allgather;
};

/// Walks through the plan of one training step, and starts and awaits collectives where halay does.
std::string predict(const models::Definition& model, std::int64_t batch, const std::string& shard,
                    double multiply_adds_per_second, const Network& network) {
  using Kind = Plan::Exchange::Kind;
  const Graph graph = model.build(model.workload.sample, model.workload.classes);
  const ParameterLayout layout(graph);
  PassSpec pass = training_pass({}, batch, false);
  pass.sharded = shard == "parameters";
  const Plan plan = make_plan(graph, layout, pass);
  std::vector<Range> buckets;
  if (!pass.sharded)
    buckets = gradient_buckets(layout, DistributedOptions::kGpuBucketBytes, network.ranks, false);

  Clock clock;
  const double share = shard == "optimizer" ? 0.5 : 1;
  std::vector<std::size_t> new_weights(buckets.size());
  for (std::size_t bucket = buckets.size(); shard == "optimizer" && bucket-- > 0;)
    new_weights[bucket] = clock.start(network.allreduce.of(buckets[bucket].size(), share));
  std::map<int, std::size_t> tickets;
  std::size_t next = 0;
  for (const Plan::Step& step : plan.steps) {
    for (const ops::Operand& operand : step.operands()) {
      const Plan::Slot& slot = plan.slots[operand.slot];
      for (std::size_t bucket = 0; slot.arena == Arena::kWeights && bucket < buckets.size();
           ++bucket) {
        if (4 * buckets[bucket].end > slot.offset_bytes) clock.wait(new_weights[bucket]);
      }
    }
    if (const auto* op = std::get_if<ops::Op>(&step.action)) {
      clock.compute(static_cast<double>(multiply_adds(*op)) / multiply_adds_per_second);
    } else if (const auto& [kind, tensor, block] = std::get<Plan::Exchange>(step.action);
               kind == Kind::kStartSumOverRanks) {
      tickets[tensor.slot] = clock.start(network.allreduce.of(2 * tensor.elements()));
    } else if (kind == Kind::kStartGatherWeights || kind == Kind::kStartReduceGradients) {
      tickets[tensor.slot] = clock.start(network.allgather.of(block.size()));
    } else {
      clock.wait(tickets.at(tensor.slot));
    }
    for (; next < buckets.size() && buckets[next].end <= step.gradients_ready; ++next)
      clock.start(network.allreduce.of(buckets[next].size(), share));
  }
  clock.wait();
  return fmt::format(R"({{"gradient_bytes":{},"exchange_seconds":{},"efficiency":{}}})",
                     4 * layout.elements(), clock.exchange, clock.computed / clock.now);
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
  auto owned = std::make_unique<SimulatedTransport>(communicator);
  SimulatedTransport& transport = *owned;
  collectives::Engine world(std::move(owned), {.background_thread = false,
                                               .shared_memory = false,
                                               .polls_before_pausing = 0,
                                               .timeout = Seconds(1e6)});
  check_sums(world);
  const Network network{world.size(),
                        {world, transport, Collective::Kind::kAllreduce},
                        {world, transport, Collective::Kind::kAllgather}};
  for (std::size_t next = 1; world.rank() == 0 && next + 2 < arguments.size(); next += 3) {
    std::cout << predict(*models::find(arguments[next]), std::stoll(arguments[next + 1]),
                         arguments[next + 2], std::stod(arguments[0]) * 1e12 / 2, network)
              << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  simulate({argv + 1, argv + argc});
  MPI_Finalize();
  return 0;
}
