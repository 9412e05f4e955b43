#pragma once

namespace halay {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
/// EX_TEMPFAIL: saved and stopped, to be run again.
inline constexpr int kExitStopped = 75;

}  // namespace halay
