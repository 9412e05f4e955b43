#include "collectives/named/wire.h"

#include "tests/support/catch.h"

namespace halay::test {
namespace {

using collectives::Notice;
using collectives::Wire;

TEST_CASE("a notice that has been heard travels as a number, also after the table starts over") {
  Wire sender;
  Wire hearer;
  const Notice repeated{.name = "allreduce.fc.weight", .terms = std::string(1000, 'x')};
  int long_messages = 0;
  for (int round = 0; round < 5000; ++round) {
    const Notice unnamed{.name = "noname." + std::to_string(round)};
    hearer.encode({});
    const std::string message = sender.encode({repeated, unnamed});
    long_messages += message.size() > 40 ? 1 : 0;
    sender.decode(message);
    const auto heard = hearer.decode(message);
    REQUIRE((heard.at(0)->terms == repeated.terms && heard.at(1)->name == unnamed.name));
  }
  CHECK(long_messages == 2);
}

}  // namespace
}  // namespace halay::test
