#include "launcher/runtime/print.h"

#include <iostream>

#include "halay/base/errors.h"

namespace halay {

void print_result(const Communicator& world, const std::string& line) {
  if (world.rank() == 0) print_result(line);
}

void print_result(const std::string& line) {
  if (!(std::cout << line << '\n' << std::flush)) throw Error("cannot write to standard output");
}

}  // namespace halay
