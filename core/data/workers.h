#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

/// The ranks and threads that open data together. With a group, every function is collective.
struct Workers {
  /// If `group` is null, this rank works alone.
  Communicator* group = nullptr;
  int threads = 1;

  /// Runs `task` through `run_together`, so that an error on one rank is raised on all.
  void together(const std::function<void()>& task) const;
  /// Checks with `require_same` that all ranks have the same `value`.
  void agree_on(std::string_view what, const std::string& value) const;
  /// Returns `value_of(index)` for each index below `count`. Each rank computes a share and gathers
  /// the rest, so that a large job opens each file only once.
  std::vector<std::uint64_t> map(std::int64_t count,
                                 const std::function<std::uint64_t(std::int64_t)>& value_of) const;
};

}  // namespace halay
