#include "launcher/search/score_lines.h"

#include <charconv>
#include <sstream>
#include <utility>

#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

namespace halay::search {
namespace {

constexpr std::size_t kLongestLine = 4096;

template <class Number>
bool read_number(const std::string& word, Number& number) {
  const char* const end = word.data() + word.size();
  const auto [stop, error] =
      std::from_chars(word.data() + (word.starts_with('+') ? 1 : 0), end, number);
  return error == std::errc() && stop == end;
}

}  // namespace

void ScoreLines::add(std::string_view text) {
  for (const char letter : text) {
    if (letter == '\n' || letter == '\r') {
      end_line();
      is_bar_ = letter == '\r';
    } else if (line_.size() < kLongestLine) {
      line_ += letter;
    }
  }
}

void ScoreLines::end_line() {
  std::string line = std::exchange(line_, {});
  if (is_bar_) line.erase(0, line.find(kScoreMark));
  std::istringstream words(line);
  std::string mark;
  std::string step;
  std::string value;
  std::string more;
  if (!(words >> mark) || mark != kScoreMark) return;
  words >> step >> value >> more;
  StepScore score;
  if (more.empty() && read_number(step, score.step) && score.step >= 0 &&
      read_number(value, score.value))
    return take_(score);
  throw InputError(fmt::format("it printed {}, but {} takes a whole STEP and a number",
                               quoted_start(line), kScoreMark));
}

}  // namespace halay::search
