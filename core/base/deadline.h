#pragma once

#include <future>
#include <string>
#include <thread>

#include "halay/base/clock.h"

namespace halay {

/// The last resort around a library's call that may block for ever and cannot be interrupted. If
/// this object outlives `limit`, it logs `message` and ends the process with status 1.
class Deadline {
 public:
  Deadline(Seconds limit, std::string message);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  std::promise<void> met_;
  std::thread watcher_;
};

}  // namespace halay
