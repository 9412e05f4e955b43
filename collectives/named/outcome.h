#pragma once

#include "collectives/named/request.h"

namespace halay::collectives {

/// How an operation or a transfer has ended.
struct Outcome {
  /// The error message, or empty on success.
  std::string failure;
  Results results;
  /// For a join, the rank that joined last.
  int last_to_join = -1;
  /// For a receive, the rank that sent.
  int peer = -1;
  /// Whether a transfer has failed after MPI was given its buffer, which must then never be freed.
  bool still_uses_buffers = false;
  /// These two times are on the clock of `trace::now`.
  std::int64_t matched_nanoseconds = 0;
  std::int64_t ended_nanoseconds = 0;
};

}  // namespace halay::collectives
