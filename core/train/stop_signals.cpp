#include "halay/train/stop_signals.h"

#include <atomic>
#include <csignal>

namespace halay {
namespace {

std::atomic<bool> requested = false;

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { requested = true; };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM}) sigaction(number, &action, nullptr);
}

bool stop_requested() { return requested; }

}  // namespace halay
