#include "launcher/report/plot.h"

namespace halay::report {
namespace {

constexpr double kWidth = 560;
constexpr double kHeight = 250;
constexpr double kLeft = 56;
constexpr double kRight = kWidth - 24;

}  // namespace

double Plot::x(double value) const { return kLeft + across_.place(value) * (kRight - kLeft); }
double Plot::y(double value) const { return kBottom - up_.place(value) * (kBottom - kTop); }

Html Plot::svg(const std::string& kind, const std::string& label, const Html& drawing) const {
  Html grid;
  for (const auto& [value, text] : up_.ticks()) {
    grid.add("<path class='grid' d='M{} {:.1f}H{}'/>", kLeft, y(value), kRight);
    grid.add("<text x='{}' y='{:.1f}' text-anchor='end'>{}</text>", kLeft - 6, y(value) + 4, text);
  }
  for (const auto& [value, text] : across_.ticks())
    grid.add("<text x='{:.1f}' y='{}' text-anchor='middle'>{}</text>", x(value), kHeight - 6, text);
  return Html().add("<svg class='{}' viewBox='0 0 {} {}' role='img' aria-label='{}'>\n{}{}</svg>",
                    kind, kWidth, kHeight, label, grid, drawing);
}

Html figure(const std::string& title, const Axis& up, bool is_cut_off, const Html& content) {
  return Html().add("<figure><figcaption>{}{}<span>{}</span></figcaption>{}</figure>\n", title,
                    up.is_logarithmic() ? ", on a logarithmic scale" : "",
                    is_cut_off ? " (outliers are cut off)" : "", content);
}

}  // namespace halay::report
