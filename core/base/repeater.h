#pragma once

#include <functional>
#include <future>
#include <thread>

#include "halay/base/clock.h"

namespace halay {

/// Calls `task` on a thread of its own after every `interval`, for as long as this object lives.
class Repeater {
 public:
  Repeater(Seconds interval, std::function<void()> task)
      : thread_([interval, task = std::move(task), ended = ended_.get_future()] {
          while (ended.wait_for(interval) == std::future_status::timeout) task();
        }) {}
  Repeater(const Repeater&) = delete;
  Repeater& operator=(const Repeater&) = delete;

  ~Repeater() {
    ended_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

}  // namespace halay
