#pragma once

#include "collectives/engine/opening.h"
#include "collectives/shared/board.h"

namespace halay::collectives {

/// An opening in one round: each rank reads all the others' slots, and reduces them in rank order.
class BoardOpening final : public Opening {
 public:
  explicit BoardOpening(Board& board) : board_(board), payloads_(board.host().size()) {}

  std::byte* next_payload() override { return board_.next().payload.data(); }

  void begin(const Signature& signature, const Reduction& reduction,
             std::int64_t elements) override {
    reduction_ = reduction;
    elements_ = elements;
    finished_ = false;
    board_.next().signature = signature;
    board_.post();
  }

  bool advance() override {
    if (!board_.all_posted()) return false;
    const Signature& first = board_.posted(0).signature;
    verdict_ = {first, 0};
    for (int rank = 0; rank < board_.host().size(); ++rank) {
      const Board::Slot& slot = board_.posted(rank);
      if (slot.signature != first) verdict_.merge({slot.signature, rank});
      payloads_[rank] = slot.payload.data();
    }
    return finished_ = true;
  }

  bool finished() const override { return finished_; }
  int awaited_peer() const override { return board_.awaited_peer(); }
  const Verdict& verdict() const override { return verdict_; }
  void write_result(std::byte* result) override {
    reduction_.apply(payloads_, {&result, 1}, elements_);
  }

 private:
  Board& board_;
  std::vector<const std::byte*> payloads_;
  Reduction reduction_;
  std::int64_t elements_ = 0;
  Verdict verdict_;
  bool finished_ = false;
};

}  // namespace halay::collectives
