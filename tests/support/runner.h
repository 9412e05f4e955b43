#pragma once

#include <string_view>

namespace halay::test {

/// Runs the test cases that the arguments select, and returns the exit status.
int run_tests(int argc, char** argv);

/// Says why a whole program cannot run here, and returns the status that CTest shows as skipped.
int skip(std::string_view reason);

}  // namespace halay::test
