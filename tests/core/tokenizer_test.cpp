#include "halay/data/tokenizer.h"

#include "core/base/text.h"
#include "core/io/utf8.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

using Ids = std::vector<std::int32_t>;

/// Every pair of these characters has a merge, so a word that is cut wrongly changes the ids.
std::string tokenizer_with(std::string_view pre_tokenizer) {
  const std::vector<std::string> spellings{"a", "s", "1", "'", "!", "<", ">", "Ġ", "Ċ"};
  std::string vocabulary;
  std::string merges;
  int id = 0;
  for (const std::string& left : spellings) {
    vocabulary += fmt::format(R"("{}":{},)", left, id++);
    for (const std::string& right : spellings) {
      vocabulary += fmt::format(R"("{}{}":{},)", left, right, id++);
      merges += fmt::format(R"("{} {}",)", left, right);
    }
  }
  merges.pop_back();
  return fmt::format(R"({{"normalizer": {{"type": "NFC"}}, "pre_tokenizer": {},
    "added_tokens": [{{"content": "<a>", "lstrip": true, "special": true}},
      {{"content": "<s>", "rstrip": true}}, {{"content": "!!", "single_word": true}}],
    "model": {{"vocab": {{{} "?": {}}}, "merges": [{}], "unk_token": "?"}}}})",
                     pre_tokenizer, vocabulary, id, merges);
}

std::string random_text(std::uint64_t seed) {
  const std::vector<std::string> pieces{"a",   "as",  "'s", "1",      "111",    "!", " ", " ",
                                        "<a>", "<s>", "\n", "\u0301", "\u0338", "'", ">", "漢"};
  const Random random = test_random(seed);
  std::string text;
  for (std::uint64_t draw = 0; text.size() < 2000; draw += 2) {
    const std::string& piece = pieces[random.below(draw, std::ssize(pieces))];
    for (int copy = random.below(draw + 1, 60) == 0 ? 401 : 1; copy > 0; --copy) text += piece;
  }
  return text;
}

TEST_CASE("a text's parts before and after a cut give the ids of the whole") {
  const std::string pre_tokenizer =
      GENERATE(R"({"type": "ByteLevel", "add_prefix_space": false})", R"({"type": "ByteLevel"})",
               R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated",
        "pattern": {"Regex":
          "[^\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+\\n*|\\s*\\n+|\\s+(?!\\S)|\\s+"}},
        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})");
  const Tokenizer tokenizer = Tokenizer::from_json(tokenizer_with(pre_tokenizer), "file");
  int cuts = 0;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const std::string text = random_text(seed);
    const std::size_t cut = tokenizer.find_cut(text.substr(0, 1500));
    Ids parts = tokenizer.encode(text.substr(0, cut));
    for (const std::int32_t id : tokenizer.encode(text.substr(cut))) parts.push_back(id);
    INFO("seed " << seed << ", cut at " << cut);
    REQUIRE((parts == tokenizer.encode(text)));
    cuts += cut > 0 ? 1 : 0;
  }
  CHECK(cuts > 200);
}

TEST_CASE("only a character that more bytes could complete is held back") {
  const std::string text = "a🙂";
  for (std::size_t size = 1; size < text.size(); ++size)
    CHECK(utf8::finished_bytes(text.substr(0, size)) == 1);
  CHECK(utf8::finished_bytes(text) == 5);
  for (const std::string broken : {"a\x80", "a\xFF", "a\xED\xA0", "a\xC3\xA9\xA9"})
    CHECK(utf8::finished_bytes(broken) == broken.size());
}

TEST_CASE("a schema keeps its tokenizer, and one without tokens gains no key") {
  Schema schema{.sample = {8}, .classes = 100};
  CHECK(schema.to_json().find("tokens") == std::string::npos);
  schema.tokens = {tokenizer_with(R"({"type": "ByteLevel"})"), "é\n", {3, 4}, 64};
  CHECK((Schema::from_json(schema.to_json(), "file") == schema));
}

}  // namespace
}  // namespace halay::test
