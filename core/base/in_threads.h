#pragma once

#include <future>
#include <vector>

#include "halay/base/range.h"

namespace halay {

/// Cuts `items` into `threads` ranges and calls `body` on all of them in parallel, with the first
/// on the calling thread. If several calls throw, the exception of the earliest range is rethrown.
template <class Body>
void in_threads(std::int64_t items, std::int64_t threads, const Body& body) {
  std::vector<std::future<void>> others;
  for (std::int64_t share = 1; share < threads; ++share) {
    others.push_back(
        std::async(std::launch::async, std::cref(body), share_of(items, threads, share)));
  }
  body(share_of(items, threads, 0));
  for (std::future<void>& other : others) other.get();
}

}  // namespace halay
