#pragma once

#include <cstdint>
#include <vector>

/// Records timed spans for a timeline. There is one recorder for the process, and any thread may
/// add to it. While recording is off, a span costs one atomic load.
namespace halay::trace {

enum class Track : std::uint8_t { kTraining, kCollectives };

struct Record {
  /// The name must be a string literal, since only its pointer is kept.
  const char* name = "";
  Track track = Track::kTraining;
  /// These two times are on the host's steady clock.
  std::int64_t begin_nanoseconds = 0;
  std::int64_t end_nanoseconds = 0;
  /// The index of a gradient bucket, or negative for any other span.
  std::int64_t number = -1;
  std::int64_t bytes = 0;
};

std::int64_t now();

void set_recording(bool on);

/// Removes and returns the records so far.
std::vector<Record> take();

/// Records the time from its construction to its destruction.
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
