#include <hwy/targets.h>

#include "core/backends/cpu/cpu_device.h"
#include "tests/conformance/devices.h"
#include "tests/support/catch.h"
#include "tests/support/runner.h"

namespace halay::test {

void for_each_device(const std::function<void(Device&)>& body) {
  hwy::SetSupportedTargetsForTest(0);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO("instruction set " << hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body(*make_cpu_device(1));
  }
  hwy::SetSupportedTargetsForTest(0);
  INFO("three threads");
  body(*make_cpu_device(3));
}

}  // namespace halay::test

int main(int argc, char** argv) { return halay::test::run_tests(argc, argv); }
