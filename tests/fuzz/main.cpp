// These are libFuzzer's entry points. FUZZ_TARGET names the parser, and scripts/fuzz runs them all.
#include <filesystem>
#include <iostream>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "halay/base/errors.h"
#include "tests/fuzz/parsers.h"

namespace {

/// Returns the parser that FUZZ_TARGET names. If there is none, it lists the names and exits.
const halay::test::Parser& target() {
  for (const halay::test::Parser& parser : halay::test::parsers()) {
    if (parser.name == halay::environment_text("FUZZ_TARGET")) return parser;
  }
  for (const halay::test::Parser& parser : halay::test::parsers()) std::cout << parser.name << '\n';
  std::exit(0);
}

}  // namespace

/// Puts the target's sample into the corpus, if the last argument is a corpus and not one input.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  halay::log::mute();
  const std::string& sample = target().sample;
  const halay::Path corpus = (*argv)[*argc - 1];
  if (std::filesystem::is_directory(corpus)) halay::File::create(corpus / "sample").write(sample);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const halay::test::Parser& parser = target();
  try {
    parser.read({data, size});
  } catch (const halay::InputError&) {  // A refusal is a right answer.
  }
  return 0;
}
