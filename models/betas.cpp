#include "models/betas.h"

#include <charconv>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::models {
namespace {

bool read_decay(const std::string& text, double& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0 && value < 1;
}

}  // namespace

Betas Betas::parse(const std::string& text) {
  const std::vector<std::string> parts = split_list(text);
  Betas betas;
  if (parts.size() == 2 && read_decay(parts[0], betas.first) && read_decay(parts[1], betas.second))
    return betas;
  throw InputError(fmt::format(
      "takes two numbers that are at least 0 and below 1, such as 0.9,0.999, not '{}'", text));
}

std::string Betas::text() const { return fmt::format("{},{}", first, second); }

}  // namespace halay::models
