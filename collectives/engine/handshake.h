#pragma once

#include "collectives/engine/phase.h"
#include "collectives/engine/reduce.h"
#include "collectives/engine/signature.h"
#include "collectives/schedule/route.h"

namespace halay::collectives {

/// The exchange that begins every collective, in which the ranks compare their signatures. Its
/// message pattern does not depend on the collective's arguments, so it finishes even if ranks
/// disagree on them. It also reduces a small payload.
class Handshake : public Phase {
 public:
  /// Returns the memory to fill with the payload before `begin`. It holds
  /// `Route::kMostHandshakeBytes`.
  virtual std::byte* next_payload() = 0;

  virtual void begin(const Signature& signature, const Reduction& reduction,
                     std::int64_t elements) = 0;

  /// Valid once the handshake has finished.
  virtual const SignatureCheck& signature_check() const = 0;
  /// Writes the reduced payload. The handshake must have finished, with all signatures matching.
  virtual void write_result(std::byte* result) = 0;
};

/// A handshake that sends messages by recursive doubling.
class MessageHandshake final : public Handshake {
 public:
  MessageHandshake(Transport& transport, const RankRing& all);

  std::byte* next_payload() override { return own_->payload.data(); }
  void begin(const Signature& signature, const Reduction& reduction,
             std::int64_t elements) override;
  bool advance() override;
  bool finished() const override { return round_ == rounds_.size(); }
  int awaited_peer() const override {
    return receiving_ ? rounds_[round_].receive.peer : rounds_[round_].send.peer;
  }
  const SignatureCheck& signature_check() const override { return own_->signature_check; }
  void write_result(std::byte* result) override;

 private:
  struct Message {
    SignatureCheck signature_check;
    alignas(8) std::array<std::byte, Route::kMostHandshakeBytes> payload;
  };

  std::int64_t payload_bytes() const { return elements_ * bytes_per_element(reduction_.type); }
  void start_round();
  void merge_received(Arrival arrival);

  Transport& transport_;
  Schedule rounds_;
  std::unique_ptr<Message> own_ = std::make_unique<Message>();
  std::unique_ptr<Message> incoming_ = std::make_unique<Message>();
  Reduction reduction_;
  std::int64_t elements_ = 0;
  std::size_t round_ = 0;
  bool sending_ = false;
  bool receiving_ = false;
};

}  // namespace halay::collectives
