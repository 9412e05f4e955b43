#include "tests/support/runner.h"

#include <iostream>

#define CATCH_CONFIG_RUNNER
#include <vector>

#include "tests/support/catch.h"

namespace halay::test {

int run_tests(int argc, char** argv) {
  // All ranks must run the cases in the same order, but Catch2 3 shuffles them in each process.
  std::vector<const char*> arguments(argv, argv + argc);
  arguments.insert(arguments.end(), {"--order", "decl"});
  return Catch::Session().run(static_cast<int>(arguments.size()), arguments.data()) == 0 ? 0 : 1;
}

int skip(std::string_view reason) {
  std::cout << "skipped: " << reason << '\n';
  return 77;
}

}  // namespace halay::test
