#include <cmath>

#include "core/backends/cuda/team_reduce.h"

namespace halay::cuda {
namespace {

/// An index whose `+` returns the smaller operand, so that `fold` computes a minimum.
struct MinIndex {
  double index;

  HALAY_DEVICE MinIndex operator+(const MinIndex& other) const {
    return other.index < index ? other : *this;
  }
};

/// Finds the first non-finite value that each team sees. The teams take turns at consecutive runs
/// of Team::kThreads values.
struct Search {
  using Shared = Slots<MinIndex>;

  const float* values;
  std::int64_t count;
  std::int64_t teams;
  MinIndex* found;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t own) const {
    team.each([&](int thread) {
      MinIndex first{HUGE_VAL};
      stream_through(
          own * Team::kThreads + thread, teams * Team::kThreads, count,
          [&](std::int64_t i) { return values[i]; },
          [&](std::int64_t i, float value) {
            if (value - value != 0) first = first + MinIndex{static_cast<double>(i)};
          });
      slots[thread] = first;
    });
    fold(team, slots);
    team.each([&](int thread) {
      if (thread == 0) found[own] = slots[0];
    });
  }
};

struct KeepFirst {
  using Shared = Slots<MinIndex>;

  const MinIndex* found;
  std::int64_t teams;
  double base;
  double* first;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t /*index*/) const {
    team.each([&](int thread) {
      MinIndex least{HUGE_VAL};
      for (std::int64_t i = thread; i < teams; i += Team::kThreads) least = least + found[i];
      slots[thread] = least;
    });
    fold(team, slots);
    team.each([&](int thread) {
      if (thread == 0 && base + slots[0].index < *first) *first = base + slots[0].index;
    });
  }
};

}  // namespace

Kernel compile(const ops::FindNonFinite& op, const Backend& backend) {
  const std::int64_t count = op.values.elements();
  const std::int64_t teams = std::min<std::int64_t>(divide_up(count, 4096), 2048);
  const Scratch<MinIndex> found = WorkspaceClaim(backend.workspace).take<MinIndex>(teams);
  return [=, stream = backend.stream](const Frame& frame) {
    launch_teams(teams, Search{frame.at(op.values), count, teams, found.get()}, stream);
    launch_teams(
        1, KeepFirst{found.get(), teams, static_cast<double>(op.base), frame.at<double>(op.first)},
        stream);
  };
}

}  // namespace halay::cuda
