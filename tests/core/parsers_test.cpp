#include "tests/fuzz/parsers.h"

#include <cmath>
#include <map>

#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "core/data/words.h"
#include "core/io/csv_cell.h"
#include "core/io/encoding.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

// These are property tests, with fixed seeds.
namespace halay::test {
namespace {

class RandomChoices {
 public:
  explicit RandomChoices(std::uint64_t seed) : random_(test_random(seed)) {}

  std::size_t below(std::size_t bound) {
    return random_.below(draws_++, static_cast<std::int64_t>(bound));
  }
  const std::string& one_of(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }

 private:
  Random random_;
  std::uint64_t draws_ = 0;
};

std::string damaged(std::string bytes, RandomChoices& choose) {
  static const std::vector<std::string> pieces{"\"",
                                               "\n",
                                               ",",
                                               "[",
                                               "{",
                                               "-1",
                                               "99999999999",
                                               "1e999",
                                               "\xFF\xFF\xFF\xFF",
                                               std::string(4, '\0')};
  for (std::size_t edits = 1 + choose.below(3); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = choose.below(bytes.size());
    const std::size_t kind = choose.below(5);
    if (kind == 0) bytes[at] = static_cast<char>(choose.below(256));
    if (kind == 1) bytes.erase(at, 1 + choose.below(8));
    if (kind == 2) bytes.insert(at, bytes.substr(choose.below(bytes.size()), 12));
    if (kind == 3) bytes.replace(at, choose.below(5), choose.one_of(pieces));
    if (kind == 4) bytes.resize(at);
  }
  return bytes;
}

TEST_CASE("a damaged file is read or refused, and nothing else") {
  for (const Parser& parser : parsers()) {
    INFO(parser.name);
    CHECK_NOTHROW(parser.read(parser.sample));
    RandomChoices choose(1);
    int refusals = 0;
    for (int round = 0; round < 3000; ++round) {
      const std::string bytes = damaged(parser.sample, choose);
      try {
        parser.read(bytes);
      } catch (const InputError&) {
        ++refusals;
      } catch (const std::exception& error) {
        FAIL(error.what() << " on " << printable(bytes));
      }
    }
    CHECK((refusals > 0 || parser.name == "exif"));
  }
}

TEST_CASE("cells come back from CSV as they were written") {
  RandomChoices choose(2);
  for (int round = 0; round < 500; ++round) {
    const std::string delimiter = choose.one_of({",", ";", "\t"});
    std::vector<std::vector<std::string>> table(1 + choose.below(4),
                                                std::vector<std::string>(1 + choose.below(4)));
    std::string text;
    for (std::vector<std::string>& row : table) {
      for (std::string& cell : row) {
        for (std::size_t parts = choose.below(4); parts > 0; --parts)
          cell += choose.one_of({"\"", ",", ";", "\n", " ", "é"});
        cell = "a" + cell.append("z");
        text += csv_cell(cell) +
                (&cell == &row.back() ? choose.one_of({"\n", "\r\n", "\r", "\n\n"}) : delimiter);
      }
    }
    readers::CsvRows rows(text, delimiter[0]);
    std::vector<std::vector<std::string>> read;
    while (rows.next()) read.push_back(rows.cells());
    REQUIRE(read == table);
  }
}

TEST_CASE("a number reads the same with either decimal mark") {
  for (std::uint64_t round = 0; round < 2000; ++round) {
    const Random random = test_random(round);
    const double number =
        std::ldexp(random.uniform(0) - 0.5, static_cast<int>(random.below(1, 120)) - 60);
    std::string text = fmt::format("{}", number);
    REQUIRE(readers::parse_number(text, '.') == number);
    std::replace(text.begin(), text.end(), '.', ',');
    REQUIRE(readers::parse_number(text, ',') == number);
  }
}

TEST_CASE("words do not depend on their spelling, or on where they stand in a long text") {
  const std::map<std::string, std::vector<std::string>> spellings{
      {"café", {"café", "CAFÉ", "cafe\u0301"}},
      {"it's", {"It's", "it’s"}},
      {"fine", {"ﬁne", "Fine"}},
      {".", {"."}},
      {"λόγοσ", {"ΛΌΓΟΣ"}}};
  RandomChoices choose(3);
  std::string text;
  std::vector<std::string> expected;
  while (text.size() < 100'000) {
    const auto& [word, forms] =
        *std::next(spellings.begin(), static_cast<int>(choose.below(spellings.size())));
    expected.push_back(word);
    text += choose.one_of(forms);
    text += choose.one_of({" ", "\r\n", ", ", "—", "\u00A0", " “", "?\t"});
  }
  std::vector<std::string> words;
  for_each_word(decode_text(text, "text"),
                [&](std::string_view word) { words.emplace_back(word); });
  CHECK(words == expected);
}

}  // namespace
}  // namespace halay::test
