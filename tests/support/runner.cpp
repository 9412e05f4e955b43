#include "tests/support/runner.h"

#include <iostream>

#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

namespace halay::test {

int run_tests(int argc, char** argv) { return Catch::Session().run(argc, argv) == 0 ? 0 : 1; }

int skip(std::string_view reason) {
  std::cout << "skipped: " << reason << '\n';
  return 77;
}

}  // namespace halay::test
