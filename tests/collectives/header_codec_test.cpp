#include "collectives/named/header_codec.h"

#include "tests/support/catch.h"

namespace halay::test {
namespace {

using collectives::HeaderCodec;
using collectives::RequestHeader;

TEST_CASE("a repeated header is sent as a number, also after the cache is cleared") {
  HeaderCodec sender;
  HeaderCodec receiver;
  const RequestHeader repeated{.name = "allreduce.fc.weight", .signature = std::string(1000, 'x')};
  int long_messages = 0;
  for (int round = 0; round < 5000; ++round) {
    const RequestHeader unnamed{.name = "noname." + std::to_string(round)};
    receiver.encode({});
    const std::string message = sender.encode({repeated, unnamed});
    long_messages += message.size() > 40 ? 1 : 0;
    sender.decode(message);
    const auto decoded = receiver.decode(message);
    REQUIRE(
        (decoded.at(0)->signature == repeated.signature && decoded.at(1)->name == unnamed.name));
  }
  CHECK(long_messages == 2);
}

}  // namespace
}  // namespace halay::test
