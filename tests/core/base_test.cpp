#include <set>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/atomic_file.h"
#include "halay/base/range.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

TEST_CASE("shares tile their total, and differ by at most one") {
  const std::int64_t total = GENERATE(0, 1, 7, 100);
  const std::int64_t parts = GENERATE(1, 3, 8);
  std::int64_t end = 0;
  for (std::int64_t part = 0; part < parts; ++part) {
    const Range share = share_of(total, parts, part);
    CHECK(share.begin == std::exchange(end, share.end));
    CHECK(share.size() == total / parts + (part < total % parts ? 1 : 0));
  }
  CHECK(end == total);
}

TEST_CASE("random streams differ by seed, purpose and fork") {
  const Random base(1, RandomPurpose::kOrder);
  const std::set<std::uint64_t> draws{base.bits(0),
                                      base.bits(1),
                                      base.fork(0).bits(0),
                                      base.fork(1).bits(0),
                                      base.fork(0).bits(1),
                                      Random(2, RandomPurpose::kOrder).bits(0),
                                      Random(1, RandomPurpose::kWeights).bits(0)};
  CHECK(draws.size() == 7);
}

TEST_CASE("the checksum is XXH3, however its input is cut") {
  CHECK(Checksum().text() == "2d06800538d394c2");  // XXH3's published value for no input
  const std::string text(1000, 'x');
  const auto bytes = std::as_bytes(std::span(text));
  CHECK(Checksum().add(bytes.first(300)).add(bytes.subspan(300)).text() ==
        Checksum().add(bytes).text());
}

TEST_CASE("users' text cannot break a line or drive a terminal") {
  CHECK(printable("naïve 数据") == "naïve 数据");
  CHECK(printable("a\nb\x1b[2J") == "a\\x0ab\\x1b[2J");
  CHECK(printable("\xC2\x9B \xFF \xE2\x82") == "\\xc2\\x9b \\xff \\xe2\\x82");
}

TEST_CASE("surrogates, overlong forms and values beyond Unicode are not printable") {
  CHECK(printable("\xED\xA0\x80") == "\\xed\\xa0\\x80");
  CHECK(printable("\xE0\x80\x9B") == "\\xe0\\x80\\x9b");
  CHECK(printable("\xF4\x90\x80\x80") == "\\xf4\\x90\\x80\\x80");
  CHECK(printable(std::string_view("\0\x7F", 2)) == "\\x00\\x7f");
  CHECK(printable("\U0001F600") == "\U0001F600");
}

TEST_CASE("durations read like a clock") {
  CHECK(duration_text(Seconds(59.6)) == "1:00");
  CHECK(duration_text(Seconds(3723)) == "1:02:03");
}

TEST_CASE("an atomic file keeps the old content until it is committed") {
  const ScratchFolder folder;
  const Path path = folder.write("file", "old");
  const bool commit = GENERATE(false, true);
  {
    AtomicFile file(path);
    file.content().write("new");
    CHECK(read_file(path, 10) == "old");
    if (commit) file.commit();
  }
  CHECK(read_file(path, 10) == (commit ? "new" : "old"));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a file past its limit is refused, even an endless one") {
  const ScratchFolder folder;
  CHECK(read_file(folder.write("file", "12345"), 5) == "12345");
  CHECK_THROWS_WITH(read_file(folder.path() / "file", 4), mentions("limit of 4 bytes"));
  CHECK_THROWS_WITH(read_file("/dev/zero", 100'000), mentions("limit of 100000 bytes"));
}

}  // namespace
}  // namespace halay::test
