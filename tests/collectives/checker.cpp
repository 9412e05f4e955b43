#include "tests/collectives/checker.h"

#include <optional>
#include <stdexcept>

namespace halay::test {
namespace {

using collectives::Segment;

class RankSimulator {
 public:
  RankSimulator(SymbolicRank& state, int rank) : state_(state), rank_(rank) {}

  bool done() const { return stage_ == state_.pipelines.size(); }

  /// Returns whether this rank made progress.
  bool step(std::vector<RankSimulator>& all) {
    if (done()) return false;
    const collectives::Pipeline& pipeline = state_.pipelines[stage_];
    if (sends_ == std::ssize(pipeline.sends) && receives_ == std::ssize(pipeline.receives)) {
      ++stage_;
      sends_ = receives_ = 0;
      return true;
    }
    if (landed_ && may_touch(pipeline.receives[receives_])) {
      merge_received(pipeline.receives[receives_++], *landed_);
      landed_.reset();
      return true;
    }
    if (sends_ == std::ssize(pipeline.sends)) return false;
    const Segment& send = pipeline.sends[sends_];
    if (!may_touch(send) || !all[send.peer].awaits(rank_)) return false;
    all[send.peer].landed_.emplace(state_.buffer.begin() + send.range.begin,
                                   state_.buffer.begin() + send.range.end);
    state_.sent[send.peer] += send.range.size();
    ++sends_;
    return true;
  }

 private:
  bool may_touch(const Segment& segment) const {
    return receives_ >= segment.after_receives && sends_ >= segment.after_sends;
  }

  bool awaits(int peer) const {
    if (done() || landed_ || receives_ == std::ssize(state_.pipelines[stage_].receives))
      return false;
    const Segment& receive = state_.pipelines[stage_].receives[receives_];
    return receive.peer == peer &&
           (receive.arrival == collectives::Arrival::kReduce || may_touch(receive));
  }

  void merge_received(const Segment& segment, const std::vector<Symbol>& message) {
    if (std::ssize(message) != segment.range.size())
      throw std::logic_error("a message has the wrong size");
    for (std::int64_t i = 0; i < segment.range.size(); ++i) {
      Symbol& own = state_.buffer.at(segment.range.begin + i);
      if (segment.arrival == collectives::Arrival::kCopy) {
        own = message[i];
        continue;
      }
      if (own.index != message[i].index) throw std::logic_error("a sum mixes indices");
      if ((own.ranks & message[i].ranks) != 0) throw std::logic_error("a sum counts a rank twice");
      own.ranks |= message[i].ranks;
    }
  }

  SymbolicRank& state_;
  int rank_;
  std::size_t stage_ = 0;
  std::int64_t sends_ = 0;
  std::int64_t receives_ = 0;
  std::optional<std::vector<Symbol>> landed_;
};

}  // namespace

void run_symbolically(std::vector<SymbolicRank>& ranks) {
  std::vector<RankSimulator> simulators;
  for (SymbolicRank& rank : ranks) {
    rank.sent.assign(ranks.size(), 0);
    simulators.emplace_back(rank, static_cast<int>(simulators.size()));
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (RankSimulator& simulator : simulators) {
      while (simulator.step(simulators)) moved = true;
    }
  }
  for (const RankSimulator& simulator : simulators) {
    if (!simulator.done()) throw std::logic_error("deadlock");
  }
}

}  // namespace halay::test
