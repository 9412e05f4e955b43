#pragma once

#include <cstdint>
#include <vector>

/// What this process did when, for a timeline. Like the log it is one for the process, and any
/// thread may add to it. While it is off, a span costs one load.
namespace halay::trace {

enum class Track : std::uint8_t { kTraining, kCollectives };

struct Record {
  /// A literal.
  const char* name = "";
  Track track = Track::kTraining;
  /// On the host's steady clock.
  std::int64_t begin_nanoseconds = 0;
  std::int64_t end_nanoseconds = 0;
  /// Of a bucket, or negative.
  std::int64_t number = -1;
  std::int64_t bytes = 0;
};

std::int64_t now();

void set_recording(bool on);

/// Hands over the records so far.
std::vector<Record> take();

/// Records the time from its construction to its end.
class Span {
 public:
  explicit Span(const char* name) : Span(Record{.name = name}) {}
  explicit Span(const Record& record);
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span();

 private:
  Record record_;
};

}  // namespace halay::trace
