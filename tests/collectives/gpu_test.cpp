// Compares collectives on GPU memory with serial results. It runs under mpirun.
#include "core/device/gpu.h"

#include "halay/comm/agreement.h"
#include "halay/context.h"
#include "tests/collectives/exercise.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/runner.h"

namespace halay::test {
namespace {

std::unique_ptr<Context>& job() {
  static std::unique_ptr<Context> joined;
  return joined;
}

/// The host waits only for the copy back from the GPU, so the collective must order itself with
/// both copies.
Placement on_gpu() {
  Device& device = job()->device();
  const auto staging = std::make_shared<Buffer>(device.allocate_staging(1 << 20, DataType::kUint8));
  return {std::bind_front(&Device::allocate, &device),
          [&device, staging](BufferView from, BufferView to) {
            const BufferView pinned = staging->view().slice({0, from.bytes()});
            if (to.memory == Memory::kDevice) {
              std::copy_n(from.data, from.bytes(), pinned.data);
              return device.copy(pinned, to, Queue::kCompute);
            }
            device.copy(from, pinned, Queue::kCompute);
            device.drain(Queue::kCompute);
            std::copy_n(pinned.data, from.bytes(), to.data);
          }};
}

TEST_CASE("every collective, on a GPU's memory") {
  const auto type =
      static_cast<DataType>(GENERATE(range(0, static_cast<int>(std::tuple_size_v<ElementTypes>))));
  for (const std::int64_t elements : {0, 1, 6000}) {
    CHECK(exercise(job()->world(), on_gpu(), type, elements) == kNoneWrong);
  }
}

TEST_CASE("a group made by split takes a GPU's memory too") {
  const std::unique_ptr<Communicator> part =
      job()->world().split(job()->rank() / 2, -job()->rank());
  CHECK(exercise(*part, on_gpu(), DataType::kFloat32, 6001) == kNoneWrong);
  part->close();
}

TEST_CASE("ranks that disagree on a GPU's collective all fail") {
  const std::unique_ptr<Communicator> all = job()->world().split(0, 0);
  const Buffer buffer = job()->device().allocate(job()->rank() == 1 ? 11 : 10, DataType::kFloat32);
  CHECK_THROWS_WITH(all->allreduce(buffer.view()), mentions("has 10, but rank 1 on "));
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
