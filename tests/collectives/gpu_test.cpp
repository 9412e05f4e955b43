// Collectives on GPU memory against those on host memory. Runs under mpirun.
#include "core/comm/agreement.h"
#include "launcher/context.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/runner.h"

namespace halay::test {
namespace {

std::unique_ptr<Context>& job() {
  static std::unique_ptr<Context> joined;
  return joined;
}

TEMPLATE_TEST_CASE("a GPU's collectives give what the host's do", "", std::uint8_t, std::int32_t,
                   std::int64_t, float, double) {
  using Kind = Collective::Kind;
  Communicator& world = job()->world();
  Device& device = job()->device();
  const Kind kind =
      GENERATE(Kind::kAllreduce, Kind::kReduceScatter, Kind::kAllgather, Kind::kBroadcast);
  const bool reduces = kind == Kind::kAllreduce || kind == Kind::kReduceScatter;
  const ReduceOp op =
      reduces ? GENERATE(ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kMax) : ReduceOp::kSum;
  const std::int64_t elements = GENERATE(0, 1, 6000, 6001);
  CAPTURE(name_of(kind), op, elements);

  const Buffer staging = device.allocate_staging(elements, data_type_of<TestType>());
  const Buffer memory = device.allocate(elements, data_type_of<TestType>());
  const std::span values = staging.view().as<TestType>();
  for (std::int64_t i = 0; i < elements; ++i) {
    values[i] = static_cast<TestType>(test_random(world.rank()).below(i, 31));
  }
  std::vector<TestType> expected(values.begin(), values.end());
  world.start({kind, view_of(expected), op, world.size() - 1}).wait();

  // Nothing here waits on the host, so the collective must order itself with both copies.
  device.copy(staging.view(), memory.view(), Queue::kCompute);
  world.start({kind, memory.view(), op, world.size() - 1}).wait();
  device.copy(memory.view(), staging.view(), Queue::kCompute);
  device.drain(Queue::kCompute);

  const Range valid = kind == Kind::kReduceScatter ? share_of(elements, world.size(), world.rank())
                                                   : Range{0, elements};
  CHECK(std::equal(values.begin() + valid.begin, values.begin() + valid.end,
                   expected.begin() + valid.begin));
}

}  // namespace
}  // namespace halay::test

int main(int argc, char** argv) {
  using namespace halay::test;
  const auto session = std::make_shared<halay::Session>();
  try {
    job() = std::make_unique<halay::Context>(session,
                                             halay::JobOptions{.device = halay::DeviceKind::kCuda});
  } catch (const halay::InputError& reason) {
    session->close();
    return skip(reason.what());
  }
  const int status = run_tests(argc, argv);
  job()->close();
  job().reset();
  return status;
}
