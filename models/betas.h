#pragma once

#include <string>

namespace halay::models {

/// Adam's two decays, which settings hold as a text such as "0.9,0.999".
struct Betas {
  double first = 0;
  double second = 0;

  /// Throws an InputError that says what the text may hold.
  static Betas parse(const std::string& text);
  /// Equal values give the same text.
  std::string text() const;
};

}  // namespace halay::models
