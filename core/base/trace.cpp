#include "core/base/trace.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

namespace halay::trace {
namespace {

struct Recorder {
  std::atomic<bool> on = false;
  std::mutex mutex;
  std::vector<Record> records;
};

Recorder& recorder() {
  static Recorder instance;
  return instance;
}

}  // namespace

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void set_recording(bool on) { recorder().on = on; }

std::vector<Record> take() {
  const std::lock_guard lock(recorder().mutex);
  return std::exchange(recorder().records, {});
}

Span::Span(const Record& record) : record_(record) {
  if (recorder().on) record_.begin_nanoseconds = now();
}

Span::~Span() {
  if (record_.begin_nanoseconds == 0) return;
  record_.end_nanoseconds = now();
  const std::lock_guard lock(recorder().mutex);
  recorder().records.push_back(record_);
}

}  // namespace halay::trace
