#pragma once

#include <string>
#include <vector>

namespace halay::test {

/// One of halay's readers of users' files, for libFuzzer and for the property tests.
struct Parser {
  std::string name;
  /// Reads the bytes and uses the result. The only failure allowed is an InputError.
  void (*read)(const std::string& bytes);
  /// A small file that `read` accepts.
  std::string sample;
};

const std::vector<Parser>& parsers();

}  // namespace halay::test
