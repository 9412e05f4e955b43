#include "halay/train/stop_signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

#include "core/base/interrupts.h"

namespace halay {
namespace {

std::atomic<bool> requested = false;

void on_signal(int number) {
  requested = true;
  if (number != SIGINT || !note_interrupt()) return;
  (void)std::signal(SIGINT, SIG_DFL);
  (void)std::raise(SIGINT);
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM}) sigaction(number, &action, nullptr);
  // A script's background jobs are to ignore Ctrl-C.
  struct sigaction before {};
  if (sigaction(SIGINT, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
    sigaction(SIGINT, &action, nullptr);
}

bool stop_requested() { return requested; }

}  // namespace halay
