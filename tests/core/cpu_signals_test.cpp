#include <pthread.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>

#include "core/backends/cpu/cpu_device.h"
#include "core/backends/cpu/threads.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

/// The addresses of this thread's stack. It is empty on a thread that runs no kernel.
thread_local Range stack;
std::atomic<int> handled;
std::atomic<int> handled_off_stack;

void count_alarm(int /*number*/) {
  const auto frame = reinterpret_cast<std::intptr_t>(__builtin_frame_address(0));
  ++handled;
  if (!stack.empty() && !stack.overlaps({frame, frame + 1})) ++handled_off_stack;
}

/// Records this thread's stack, and unblocks the alarm, which an earlier kernel may have blocked.
void expect_alarms() {
  pthread_attr_t attributes{};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  const auto begin = reinterpret_cast<std::intptr_t>(lowest);
  stack = {begin, begin + static_cast<std::int64_t>(bytes)};

  sigset_t alarm{};
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);
}

void set_alarm_interval(suseconds_t microseconds) {
  const itimerval timer{{0, microseconds}, {0, microseconds}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

TEST_CASE("a signal during a oneDNN product is handled, and on a thread's own stack") {
  constexpr int kAlarms = 100;
  const int threads = GENERATE(1, 2);
  const auto device = make_cpu_device(threads);
  // A product with so few rows goes to oneDNN, and one so deep needs a workspace on the heap.
  const Kernel kernel = device->compile(ops::MatrixProduct{.left = {0, {2, 3136}},
                                                           .right = {1, {1024, 3136}},
                                                           .product = {2, {2, 1024}},
                                                           .transpose_right = true});
  const Buffer factors = device->allocate(1024L * 3136, DataType::kFloat32);
  const Buffer product = device->allocate(2L * 1024, DataType::kFloat32);
  const std::array slots{factors.view().data, factors.view().data, product.view().data};
  const cpu::ComputeScope scope(threads);
  cpu::for_each_share(threads, threads, [](std::int64_t, Range) { expect_alarms(); });

  handled = handled_off_stack = 0;
  const auto before = std::signal(SIGALRM, count_alarm);
  set_alarm_interval(300);
  for (int run = 0; run < 10000 && handled < kAlarms; ++run) kernel({.slots = slots});
  set_alarm_interval(0);
  (void)std::signal(SIGALRM, SIG_IGN);  // This discards an alarm that is still pending.
  (void)std::signal(SIGALRM, before);

  CHECK(handled >= kAlarms);
  CHECK(handled_off_stack == 0);
}

}  // namespace
}  // namespace halay::test
