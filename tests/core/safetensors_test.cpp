#include "core/io/safetensors.h"

#include "core/base/files.h"
#include "halay/base/errors.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

TensorFile sample_file() {
  return {.tensors = {{"a", {{2, 3}, {1, 2, 3, 4, 5, -6}}}, {"b\"", {{}, {7}}}, {"c", {{0}, {}}}},
          .metadata = {{"key", "value\n"}}};
}

std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
}

TEST_CASE("tensors and metadata come back as they were written") {
  const ScratchFolder folder;
  const Integrity integrity = GENERATE(Integrity::kNone, Integrity::kChecksum);
  write_safetensors(folder.path() / "file", sample_file(), integrity);
  const TensorFile read = read_safetensors(folder.path() / "file", integrity);
  CHECK(read.tensors == sample_file().tensors);
  CHECK(read.metadata == sample_file().metadata);
}

TEST_CASE("a file with a checksum and any byte changed, or cut anywhere, is refused") {
  const ScratchFolder folder;
  write_safetensors(folder.path() / "whole", sample_file(), Integrity::kChecksum);
  const std::string whole = read_file(folder.path() / "whole", 1 << 20);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    CAPTURE(at);
    std::string changed = whole;
    changed[at] ^= 1;
    CHECK_THROWS_AS(read_safetensors(folder.write("bad", changed), Integrity::kChecksum),
                    InputError);
    CHECK_THROWS_AS(read_safetensors(folder.write("bad", whole.substr(0, at))), InputError);
  }
}

TEST_CASE("16-bit floats are widened exactly") {
  const ScratchFolder folder;
  const std::string header = R"({"h":{"dtype":"F16","shape":[3],"data_offsets":[0,6]},)"
                             R"("b":{"dtype":"BF16","shape":[1],"data_offsets":[6,8]}})";
  const std::string data("\x00\xC1\x01\x00\xFF\x7B\x40\x40", 8);
  NamedTensors read = read_safetensors(folder.write("file", with_length(header) + data)).tensors;
  CHECK(read["h"].values == std::vector<float>{-2.5F, 0x1p-24F, 65504});
  CHECK(read["b"].values == std::vector<float>{3});
}

TEST_CASE("a header that lies is refused with its cause") {
  const ScratchFolder folder;
  const auto [entry, cause] = GENERATE(table<std::string, std::string>({
      {R"("dtype":"F32","shape":[3],"data_offsets":[0,8])", "not what shape 3 takes"},
      {R"("dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0])", "not what shape"},
      {R"("dtype":"F32","shape":[-2],"data_offsets":[0,8])", "malformed"},
      {R"("dtype":"F32","shape":[4],"data_offsets":[0,16])", "cut off"},
      {R"("dtype":"F32","shape":[1],"data_offsets":[8,4])", "impossible offsets"},
      {R"("dtype":"C64","shape":[1],"data_offsets":[0,8])", "has type C64"},
      {R"("shape":[2],"data_offsets":[0,8])", "malformed"},
  }));
  const Path path = folder.write("file", with_length(R"({"t":{)" + entry + "}}") + "12345678");
  CHECK_THROWS_WITH(read_safetensors(path), mentions(path.string()) && mentions(cause));
}

}  // namespace
}  // namespace halay::test
