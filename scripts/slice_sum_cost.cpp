// Times three ways to sum the gradients of 8 slices so that the order of the ranks does not matter.
// Each starts from a slice's gradient in the arena that every pass overwrites.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <iostream>
#include <vector>

#include "halay/base/clock.h"

namespace {

constexpr unsigned kSlices = 8;
constexpr std::size_t kElements = 32 << 20;

using Floats = std::vector<float>;

void add(Floats& sum, const Floats& term) {
  std::transform(sum.begin(), sum.end(), term.begin(), sum.begin(), std::plus());
}

void in_order(const Floats& gradient, Floats& sum) {
  std::fill(sum.begin(), sum.end(), 0.0F);
  for (unsigned slice = 0; slice < kSlices; ++slice) add(sum, gradient);
}

/// `levels` are the tree's partial sums. Slice s completes one level for each trailing 1 of s.
void as_tree(const Floats& gradient, std::vector<Floats>& levels) {
  for (unsigned slice = 0; slice < kSlices; ++slice) {
    const int complete = std::countr_one(slice);
    if (complete == 0) levels[0] = gradient;
    for (int level = 0; level < complete; ++level)
      add(levels[level], level > 0 ? levels[level - 1] : gradient);
    if (complete > 0) levels[complete].swap(levels[complete - 1]);
  }
}

/// Adding `shift` rounds a value to the grid, whose scale is taken as known.
void on_grid(const Floats& gradient, std::vector<double>& exact, Floats& sum) {
  constexpr double kShift = 0x1.8p12;
  std::fill(exact.begin(), exact.end(), 0.0);
  for (unsigned slice = 0; slice < kSlices; ++slice) {
    std::transform(exact.begin(), exact.end(), gradient.begin(), exact.begin(),
                   [](double total, float term) { return total + (term + kShift - kShift); });
  }
  std::transform(exact.begin(), exact.end(), sum.begin(),
                 [](double total) { return static_cast<float>(total); });
}

}  // namespace

int main() {
  const Floats gradient(kElements, 0.1F);
  Floats sum(kElements);
  std::vector<Floats> levels(std::bit_width(kSlices), sum);
  std::vector<double> exact(kElements);
  const std::vector<std::pair<const char*, std::function<void()>>> ways{
      {"in order", [&] { in_order(gradient, sum); }},
      {"as a balanced tree", [&] { as_tree(gradient, levels); }},
      {"exactly, on a grid", [&] { on_grid(gradient, exact, sum); }}};
  std::vector<double> best(ways.size(), INFINITY);
  for (std::size_t run = 0; run < 7 * ways.size(); ++run) {
    const halay::Stopwatch clock;
    ways[run % ways.size()].second();
    best[run % ways.size()] = std::min(best[run % ways.size()], clock.elapsed().count());
  }
  for (std::size_t way = 0; way < ways.size(); ++way)
    std::cout << ways[way].first << ": " << best[way] * 1e3 << " ms\n";
}
