#include "halay/train/stop_signals.h"

#include <sysexits.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

#include "core/base/interrupts.h"
#include "core/base/supervision.h"

namespace halay {
namespace {

std::atomic<bool> requested = false;

void on_signal(int number) {
  requested = true;
  if (number != SIGINT || !note_interrupt()) return;
  (void)std::signal(SIGINT, SIG_DFL);
  (void)std::raise(SIGINT);
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM}) sigaction(number, &action, nullptr);
  // A script's background jobs are to ignore Ctrl-C.
  struct sigaction before {};
  if (sigaction(SIGINT, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
    sigaction(SIGINT, &action, nullptr);
}

}  // namespace

void catch_stop_signals() { handle_stop_signals(on_signal); }

void exit_on_stop_signals() {
  supervision::report("");  // Its first call allocates, which a signal handler must not.
  handle_stop_signals([](int /*number*/) {
    constexpr std::string_view kNotice = "stopped on a signal before the first step\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
    supervision::report(supervision::kStopping);
    _exit(EX_TEMPFAIL);
  });
}

bool stop_requested() { return requested; }

void request_stop() { requested = true; }

void clear_stop_request() { requested = false; }

}  // namespace halay
