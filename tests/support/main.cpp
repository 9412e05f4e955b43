#include "tests/support/runner.h"

int main(int argc, char** argv) { return halay::test::run_tests(argc, argv); }
