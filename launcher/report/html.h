#pragma once

#include <spdlog/fmt/fmt.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace halay::report {

/// A piece of a page. Markup comes only from the literal given to `add`, and every text that fills
/// it in is escaped, so a user's text cannot become markup by an oversight.
class Html {
 public:
  /// `values` are numbers, texts or other pieces, for fmt's placeholders.
  template <std::size_t kSize, class... Values>
  Html& add(const char (&pattern)[kSize], const Values&... values) {  // NOLINT(*-avoid-c-arrays)
    markup_ += fmt::format(fmt::runtime(pattern), safe(values)...);
    return *this;
  }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  static std::string safe(std::string_view text);
  static const std::string& safe(const Html& piece) { return piece.markup_; }
  template <class Number>
  requires std::is_arithmetic_v<Number>
  static Number safe(Number number) { return number; }

  std::string markup_;
};

/// A table under these headings, which scrolls if it is too large. `rows` are its <tr> elements.
Html table(const std::vector<std::string>& headings, const Html& rows);

}  // namespace halay::report
