#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

/// The ranks and threads that open data together. With a group, every function is collective.
struct Workers {
  /// Null for this rank alone.
  Communicator* group = nullptr;
  int threads = 1;

  /// As `run_together`.
  void together(const std::function<void()>& task) const;
  /// As `require_same`.
  void agree_on(std::string_view what, const std::string& value) const;
  /// `value_of` each index below `count`. Each rank computes a share, so that a large job opens a
  /// file only once.
  std::vector<std::uint64_t> map(std::int64_t count,
                                 const std::function<std::uint64_t(std::int64_t)>& value_of) const;
};

}  // namespace halay
