#pragma once

#include "collectives/engine/handshake.h"
#include "collectives/shared/shared_slots.h"

namespace halay::collectives {

/// A handshake in one round of shared memory. Each rank reads all slots, and reduces their payloads
/// in rank order.
class SharedHandshake final : public Handshake {
 public:
  explicit SharedHandshake(SharedSlots& slots) : slots_(slots), payloads_(slots.host().size()) {}

  std::byte* next_payload() override { return slots_.next().payload.data(); }

  void begin(const Signature& signature, const Reduction& reduction,
             std::int64_t elements) override {
    reduction_ = reduction;
    elements_ = elements;
    finished_ = false;
    slots_.next().signature = signature;
    slots_.post();
  }

  bool advance() override {
    if (!slots_.all_posted()) return false;
    const Signature& first = slots_.posted(0).signature;
    signature_check_ = {first, 0};
    for (int rank = 0; rank < slots_.host().size(); ++rank) {
      const SharedSlots::Slot& slot = slots_.posted(rank);
      if (slot.signature != first) signature_check_.merge({slot.signature, rank});
      payloads_[rank] = slot.payload.data();
    }
    return finished_ = true;
  }

  bool finished() const override { return finished_; }
  int awaited_peer() const override { return slots_.awaited_peer(); }
  const SignatureCheck& signature_check() const override { return signature_check_; }
  void write_result(std::byte* result) override {
    reduction_.apply(payloads_, {&result, 1}, elements_);
  }

 private:
  SharedSlots& slots_;
  std::vector<const std::byte*> payloads_;
  Reduction reduction_;
  std::int64_t elements_ = 0;
  SignatureCheck signature_check_;
  bool finished_ = false;
};

}  // namespace halay::collectives
