#include "collectives/schedule/pipeline.h"

#include <algorithm>

namespace halay::collectives {
namespace {

/// Records the sends, or the receives, that have been added to a pipeline, and how they were cut
/// into segments.
class History {
 public:
  explicit History(std::int64_t segment_elements) : segment_elements_(segment_elements) {}

  std::vector<Range> pieces_of(Range range) const {
    std::vector<Range> pieces;
    for (std::int64_t begin = range.begin; begin < range.end; begin += segment_elements_) {
      pieces.push_back({begin, std::min(begin + segment_elements_, range.end)});
    }
    return pieces;
  }

  void add(Range range) {
    if (range.empty()) return;
    transfers_.push_back({range, segments_});
    segments_ += divide_up(range.size(), segment_elements_);
  }

  /// Returns how many segments must have finished before no unfinished one touches `range`.
  std::int64_t needed_before(Range range) const {
    for (auto past = transfers_.rbegin(); past != transfers_.rend(); ++past) {
      if (!past->range.overlaps(range)) continue;
      const std::int64_t touched = std::min(past->range.end, range.end) - past->range.begin;
      return past->segments_before + divide_up(touched, segment_elements_);
    }
    return 0;
  }

 private:
  struct PastTransfer {
    Range range;
    std::int64_t segments_before;
  };

  std::int64_t segment_elements_;
  std::int64_t segments_ = 0;
  std::vector<PastTransfer> transfers_;
};

}  // namespace

Pipeline make_pipeline(const Schedule& schedule, std::int64_t segment_elements) {
  Pipeline pipeline;
  History sent(segment_elements);
  History received(segment_elements);
  for (const Round& round : schedule) {
    for (const Range piece : sent.pieces_of(round.send.range)) {
      pipeline.sends.push_back({.peer = round.send.peer,
                                .range = piece,
                                .after_receives = received.needed_before(piece)});
    }
    sent.add(round.send.range);
    for (const Range piece : received.pieces_of(round.receive.range)) {
      pipeline.receives.push_back({.peer = round.receive.peer,
                                   .range = piece,
                                   .after_receives = received.needed_before(piece),
                                   .after_sends = sent.needed_before(piece),
                                   .arrival = round.arrival});
    }
    received.add(round.receive.range);
  }
  return pipeline;
}

}  // namespace halay::collectives
