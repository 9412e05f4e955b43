// These tests run under the real mpirun, and compare halay's collectives with MPI's own.
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <optional>

#include "core/backends/cpu/cpu_device.h"
#include "core/base/environment.h"
#include "halay/data/loader.h"
#include "halay/models/catalog.h"
#include "halay/parallel/distributed_optimizer.h"
#include "halay/session.h"
#include "tests/collectives/exercise.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/runner.h"

namespace halay::test {
namespace {

Session& session() {
  static Session joined;
  return joined;
}

Communicator& world() { return session().world(); }

template <class T>
MPI_Datatype mpi_type() {
  return std::array{MPI_UINT8_T,       MPI_INT8_T,        MPI_UINT16_T, MPI_INT16_T,
                    MPI_UINT32_T,      MPI_INT32_T,       MPI_UINT64_T, MPI_INT64_T,
                    MPI_DATATYPE_NULL, MPI_DATATYPE_NULL, MPI_FLOAT,    MPI_DOUBLE}
      .at(static_cast<std::size_t>(data_type_of<T>()));
}

/// Returns small whole numbers, whose sums are exact in any order.
template <class T>
std::vector<T> own_values(std::int64_t elements) {
  const Random random = test_random(world().rank());
  std::vector<T> values(elements);
  for (std::int64_t i = 0; i < elements; ++i) values[i] = static_cast<T>(random.below(i, 31));
  return values;
}

bool same_on_all_ranks(BufferView view) {
  std::vector<std::byte> first(view.data, view.data + view.bytes());
  MPI_Bcast(first.data(), static_cast<int>(first.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
  return std::equal(first.begin(), first.end(), view.data);
}

TEMPLATE_TEST_CASE("allreduce equals MPI_Allreduce", "", std::uint8_t, std::int32_t, std::int64_t,
                   float, double) {
  const std::int64_t ranks = world().size();
  world().set_algorithm(GENERATE(Algorithm::kRing, Algorithm::kAuto));
  for (const std::int64_t elements : Shape{0, 1, ranks - 1, ranks, ranks + 1, 1000, 700'001}) {
    for (const auto& [op, mpi_op] : {std::pair{ReduceOp::kSum, MPI_SUM},
                                     {ReduceOp::kMin, MPI_MIN},
                                     {ReduceOp::kMax, MPI_MAX}}) {
      std::vector<TestType> ours = own_values<TestType>(elements);
      std::vector<TestType> theirs(elements);
      MPI_Allreduce(ours.data(), theirs.data(), static_cast<int>(elements), mpi_type<TestType>(),
                    mpi_op, MPI_COMM_WORLD);
      world().allreduce(view_of(ours), op);
      const bool equal = ours == theirs;
      CAPTURE(elements);
      CHECK(equal);
    }
  }
}

TEST_CASE("every collective, on all ranks and on a part of them") {
  const std::unique_ptr<Communicator> part =
      world().split(world().rank() % 3 == 1 ? 0 : 1, -world().rank());
  for (Communicator* group : {&world(), part.get()}) {
    for (const Algorithm algorithm : {Algorithm::kRing, Algorithm::kDoubling, Algorithm::kAuto}) {
      group->set_algorithm(algorithm);
      for (const std::int64_t elements : {2, 70'001}) {
        CHECK(exercise(*group, in_private_memory(), DataType::kBfloat16, elements) == kNoneWrong);
        CHECK(exercise(*group, in_memory_of(*group), DataType::kFloat32, elements) == kNoneWrong);
      }
    }
  }
}

TEST_CASE("ranks that disagree all fail, and can go on") {
  std::vector<float> values(world().rank() == 1 ? 100'001 : 100'000);
  if (world().size() > 1)
    CHECK_THROWS_WITH(world().allreduce(view_of(values)), mentions("has 100000, but rank 1 on "));
  world().barrier();
}

TEST_CASE("sums that round are close to MPI's, and the same bits on all ranks") {
  constexpr int kElements = 300'007;
  const Random random = test_random(world().rank());
  std::vector<float> ours(kElements);
  for (int i = 0; i < kElements; ++i) ours[i] = random.uniform(i) / 3;
  std::vector<double> exact(ours.begin(), ours.end());
  MPI_Allreduce(MPI_IN_PLACE, exact.data(), kElements, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  world().allreduce(view_of(ours));

  double error = 0;
  for (int i = 0; i < kElements; ++i) error = std::max(error, std::abs(ours[i] - exact[i]));
  CHECK(error < 1e-6);
  CHECK(same_on_all_ranks(view_of(ours)));
}

TEST_CASE("broadcast equals MPI_Bcast from every root") {
  for (int root = 0; root < world().size(); ++root) {
    std::vector<float> ours = own_values<float>(200'003);
    std::vector<float> theirs = ours;
    MPI_Bcast(theirs.data(), static_cast<int>(theirs.size()), MPI_FLOAT, root, MPI_COMM_WORLD);
    world().broadcast(view_of(ours), root);
    const bool equal = ours == theirs;
    CHECK(equal);
  }
}

TEST_CASE("rank, size and local rank are MPI's") {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  CHECK(world().rank() == rank);
  CHECK(world().size() == size);
  CHECK(session().local_rank() == environment_integer("OMPI_COMM_WORLD_LOCAL_RANK"));
}

TEST_CASE("replicas hold identical bits after every step") {
  // The ranks differ in their initial weights and their thread counts, as they might in a real job.
  const std::unique_ptr<Device> device = make_cpu_device(1 + world().rank() % 2);
  Model model(models::mnist_cnn({12, 12, 1}), *device,
              {.seed = static_cast<std::uint64_t>(world().rank())});
  DistributedOptimizer optimizer(Adam{}, model, world(), {.clip_norm = 0.5, .bucket_bytes = 1024});
  broadcast_parameters(model, world());
  Loader loader(std::make_shared<NumberedSamples>(24, Shape{12, 12, 1}, 10), {.global_batch = 7},
                world(), *device);
  NamedTensors before = model.state();
  for (const Batch& batch : loader.epoch(1)) {
    model.forward_backward(batch);
    optimizer.step();
    CHECK(same_on_all_ranks(model.weights()));
    const bool moved = std::exchange(before, model.state()) != model.state();
    CHECK(moved);
  }
}

constexpr std::int64_t kHugeElements = (std::int64_t{1} << 31) + 12'345;

TEST_CASE("allreduce takes more than 2^31 elements", "[.huge]") {
  world().set_algorithm(GENERATE(Algorithm::kRing, Algorithm::kAuto));
  // The period is prime, so that a misplaced piece changes the result.
  constexpr std::int64_t kPeriod = 1'000'003;
  const std::vector<std::uint8_t> pattern = own_values<std::uint8_t>(kPeriod);
  std::vector<std::uint8_t> sum(kPeriod);
  MPI_Allreduce(pattern.data(), sum.data(), kPeriod, MPI_UINT8_T, MPI_SUM, MPI_COMM_WORLD);

  std::vector<std::uint8_t> values(kHugeElements);
  for (std::int64_t at = 0; at < kHugeElements; at += kPeriod) {
    std::memcpy(&values[at], pattern.data(), std::min(kPeriod, kHugeElements - at));
  }
  world().allreduce(view_of(values));
  for (std::int64_t at = 0; at < kHugeElements; at += kPeriod) {
    REQUIRE(std::memcmp(&values[at], sum.data(), std::min(kPeriod, kHugeElements - at)) == 0);
  }
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  using namespace halay::test;
  const bool huge = argc > 1 && std::string_view(argv[1]) == "[huge]";
  const std::int64_t memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  world().set_timeout(halay::Seconds(120));
  const int status = huge && memory_bytes < (world().size() + 1) * kHugeElements
                         ? skip("this machine has too little memory")
                         : run_tests(argc, argv);
  session().close();
  return status;
}
