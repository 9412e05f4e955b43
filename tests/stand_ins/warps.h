#pragma once

#include <functional>

namespace halay::stand_in {

/// Runs `warp(i)` for each warp of a team, in rising or falling order. Each warp runs on until it
/// calls `wait_for_team`, so a kernel that lacks a barrier gives a wrong result.
void run_warps(int count, bool falling, const std::function<void(int)>& warp);

/// Returns when all warps of the running team have called it.
void wait_for_team();

}  // namespace halay::stand_in
