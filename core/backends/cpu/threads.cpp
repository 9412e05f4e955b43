#include "core/backends/cpu/threads.h"

#include <omp.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <utility>

namespace halay::cpu {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero bits.
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1U << 24U;  // FPCR's flush-to-zero bit.
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t /*mode*/) {}
#endif

thread_local bool for_any_threads = false;

}  // namespace

FlushDenormals::FlushDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

ComputeScope::ComputeScope(int threads, bool any_threads)
    : saved_threads_(omp_get_max_threads()),
      saved_any_threads_(std::exchange(for_any_threads, any_threads)) {
  omp_set_num_threads(threads);
}
ComputeScope::~ComputeScope() {
  omp_set_num_threads(saved_threads_);
  for_any_threads = saved_any_threads_;
}

BlockSignals::BlockSignals() {
  sigset_t signals{};
  sigfillset(&signals);
  // A fault cannot wait, and its handler prints the stack trace.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, &saved_);
  if (thread_count() == 1) return;
#pragma omp parallel default(none) shared(signals)
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}
BlockSignals::~BlockSignals() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

int thread_count() { return omp_get_max_threads(); }

bool is_for_any_threads() { return for_any_threads; }

std::int64_t partial_sum_count(std::int64_t elements) {
  // A single thread pays for every partial sum, so together they must fit its cache.
  constexpr std::int64_t kElements = 1 << 17;
  return for_any_threads ? std::clamp<std::int64_t>(kElements / elements, 1, 16) : thread_count();
}

void run_parallel(std::int64_t items, std::int64_t elements_per_item,
                  const std::function<void(Range)>& body) {
  constexpr std::int64_t kLeastParallelElements = 1 << 13;
  if (items < 2 || items * elements_per_item < kLeastParallelElements ||
      omp_get_max_threads() == 1) {
    body({0, items});
    return;
  }
#pragma omp parallel default(none) shared(items, body)
  {
    const FlushDenormals flush;
    body(share_of(items, omp_get_num_threads(), omp_get_thread_num()));
  }
}

}  // namespace halay::cpu
