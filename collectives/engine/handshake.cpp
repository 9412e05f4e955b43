#include "collectives/engine/handshake.h"

namespace halay::collectives {
namespace {

constexpr int kSendLane = 0;
constexpr int kReceiveLane = 1;

}  // namespace

MessageHandshake::MessageHandshake(Transport& transport, const RankRing& all)
    : transport_(transport), rounds_(recursive_doubling(all, {0, 1})) {}

void MessageHandshake::begin(const Signature& signature, const Reduction& reduction,
                             std::int64_t elements) {
  own_->signature_check = {signature, transport_.rank()};
  reduction_ = reduction;
  elements_ = elements;
  round_ = 0;
  start_round();
}

void MessageHandshake::start_round() {
  if (finished()) return;
  const Round& round = rounds_[round_];
  receiving_ = !round.receive.range.empty();
  sending_ = !round.send.range.empty();
  if (receiving_)
    transport_.start_receive(kReceiveLane, round.receive.peer,
                             std::as_writable_bytes(std::span(incoming_.get(), 1)));
  if (sending_) {
    transport_.start_send(kSendLane, round.send.peer,
                          std::as_bytes(std::span(own_.get(), 1))
                              .first(offsetof(Message, payload) + payload_bytes()));
  }
}

bool MessageHandshake::advance() {
  const std::size_t before = round_;
  while (!finished()) {
    sending_ = sending_ && !transport_.finished(kSendLane);
    receiving_ = receiving_ && !transport_.finished(kReceiveLane);
    if (sending_ || receiving_) break;
    if (const Round& round = rounds_[round_++]; !round.receive.range.empty())
      merge_received(round.arrival);
    start_round();
  }
  return round_ != before;
}

void MessageHandshake::merge_received(Arrival arrival) {
  if (arrival == Arrival::kCopy) return own_.swap(incoming_);
  own_->signature_check.merge(incoming_->signature_check);
  if (own_->signature_check.all_match())
    reduction_.into(own_->payload.data(), incoming_->payload.data(), elements_);
}

void MessageHandshake::write_result(std::byte* result) {
  std::copy_n(own_->payload.data(), payload_bytes(), result);
}

}  // namespace halay::collectives
