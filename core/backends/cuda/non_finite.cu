#include <cmath>

#include "core/backends/cuda/team_reduce.h"

namespace halay::cuda {
namespace {

/// Adding two gives the earlier.
struct Place {
  double index;

  HALAY_DEVICE Place operator+(const Place& other) const {
    return other.index < index ? other : *this;
  }
};

/// Each team searches every `teams`th run of the values.
struct Search {
  using Shared = Slots<Place>;

  const float* values;
  std::int64_t count;
  std::int64_t teams;
  Place* found;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t own) const {
    team.each([&](int thread) {
      Place first{HUGE_VAL};
      for (std::int64_t i = own * Team::kThreads + thread; i < count; i += teams * Team::kThreads) {
        if (values[i] - values[i] != 0) first = first + Place{static_cast<double>(i)};
      }
      slots[thread] = first;
    });
    fold(team, slots);
    team.each([&](int thread) {
      if (thread == 0) found[own] = slots[0];
    });
  }
};

struct KeepFirst {
  using Shared = Slots<Place>;

  const Place* found;
  std::int64_t teams;
  double base;
  double* first;

  HALAY_DEVICE void operator()(Team team, Shared& slots, std::int64_t /*index*/) const {
    team.each(
        [&](int thread) { slots[thread] = thread < teams ? found[thread] : Place{HUGE_VAL}; });
    fold(team, slots);
    team.each([&](int thread) {
      if (thread == 0 && base + slots[0].index < *first) *first = base + slots[0].index;
    });
  }
};

}  // namespace

Kernel compile(const ops::FindNonFinite& op, const Backend& backend) {
  const std::int64_t count = op.values.elements();
  const std::int64_t teams = std::min<std::int64_t>(divide_up(count, 4096), Team::kThreads);
  const Scratch<Place> found = WorkspaceClaim(backend.workspace).take<Place>(teams);
  return [=, stream = backend.stream](const Frame& frame) {
    launch_teams(teams, Search{frame.at(op.values), count, teams, found.get()}, stream);
    launch_teams(
        1, KeepFirst{found.get(), teams, static_cast<double>(op.base), frame.at<double>(op.first)},
        stream);
  };
}

}  // namespace halay::cuda
