#include "core/data/tokenizer/normalizer.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uniset.h>

#include <algorithm>

#include "core/io/unicode.h"
#include "core/io/utf8.h"
#include "halay/data/tokenizer.h"

namespace halay::tokenizer {
namespace {

void check(UErrorCode status) {
  if (status > U_ZERO_ERROR)
    throw Error(std::string("ICU cannot normalise text: ") + u_errorName(status));
}

const icu::UnicodeSet& unicode_9() {
  static const icu::UnicodeSet characters = [] {
    UErrorCode status = U_ZERO_ERROR;
    icu::UnicodeSet set(u"[:age=9.0:]", status);
    check(status);
    set.freeze();
    return set;
  }();
  return characters;
}

const icu::Normalizer2& normalizer_of(NormalForm form) {
  const bool is_canonical = form == NormalForm::kNfc || form == NormalForm::kNfd;
  const bool composes = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
      nullptr, is_canonical ? "nfc" : "nfkc", composes ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, status);
  check(status);
  return *normalizer;
}

/// ICU sorts a run of combining marks in quadratic time, so long runs are sorted here first. The
/// result is canonically equivalent.
void sort_long_runs_of_marks(std::string& text, const icu::Normalizer2& normalizer) {
  constexpr std::size_t kLongRun = 32;
  std::vector<std::pair<std::uint8_t, char32_t>> run;
  for (std::size_t at = 0, start = 0; at <= text.size();) {
    const utf8::Character character = utf8::first_of({text.c_str() + at, text.size() + 1 - at});
    const std::uint8_t rank =
        character.code < 0x300 ? 0
                               : normalizer.getCombiningClass(static_cast<UChar32>(character.code));
    at += character.bytes;
    if (rank > 0) {
      run.emplace_back(rank, character.code);
      continue;
    }
    if (run.size() > kLongRun) {
      std::stable_sort(run.begin(), run.end(), [](const auto& left, const auto& right) {
        return left.first < right.first;
      });
      std::string sorted;
      for (const auto& mark : run) sorted += utf8::text_of(mark.second);
      text.replace(start, sorted.size(), sorted);
    }
    run.clear();
    start = at;
  }
}

}  // namespace

std::string normalized_text(std::string_view text, const std::vector<NormalForm>& forms) {
  std::string result(text);
  if (is_ascii(text)) return result;
  for (const NormalForm form : forms) {
    if (result.size() > INT32_MAX) throw TextError("over 2 GiB cannot be normalised at once", 0);
    const icu::FilteredNormalizer2 normalizer(normalizer_of(form), unicode_9());
    std::string source = std::move(result);
    sort_long_runs_of_marks(source, normalizer);
    result.clear();
    icu::StringByteSink<std::string> sink(&result);
    UErrorCode status = U_ZERO_ERROR;
    normalizer.normalizeUTF8(0, source, sink, nullptr, status);
    check(status);
  }
  return result;
}

}  // namespace halay::tokenizer
