#pragma once

#include <spdlog/fmt/fmt.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace halay::report {

/// An HTML fragment. Markup comes only from the string literals given to `add`, and all text that
/// fills their placeholders is escaped, so a user's text cannot become markup by accident.
class Html {
 public:
  /// Appends `pattern`, formatted by fmt. `values` may be numbers, strings or other fragments.
  template <std::size_t kSize, class... Values>
  Html& add(const char (&pattern)[kSize], const Values&... values) {  // NOLINT(*-avoid-c-arrays)
    markup_ += fmt::format(fmt::runtime(pattern), escape(values)...);
    return *this;
  }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  static std::string escape(std::string_view text);
  static const std::string& escape(const Html& piece) { return piece.markup_; }
  template <class Number>
  requires std::is_arithmetic_v<Number>
  static Number escape(Number number) { return number; }

  std::string markup_;
};

/// Returns a table that scrolls if it is too large. `rows` holds its <tr> elements.
Html table(const std::vector<std::string>& headings, const Html& rows);

}  // namespace halay::report
