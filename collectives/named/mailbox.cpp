#include "collectives/named/mailbox.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

#include "core/base/back_off.h"
#include "core/base/text.h"

namespace halay::collectives {
namespace {

/// An idle rank looks for other ranks' questions this often.
constexpr Seconds kIdleInterval{0.05};
constexpr Seconds kQuestionInterval{1};

template <class SomeHeader>
auto fields_of(SomeHeader& header) {
  return std::tie(header.type, header.name, header.signature, header.number, header.bytes);
}

}  // namespace

Mailbox::Mailbox(std::vector<std::string> ranks, Seconds silence)
    : ranks_(std::move(ranks)),
      silence_(silence),
      messages_(std::max(silence, Seconds(30))),
      peers_(ranks_.size()),
      thread_([this] { run(); }) {}

Mailbox::~Mailbox() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::shared_future<Outcome> Mailbox::submit(Transfer transfer) {
  Pending pending{.transfer = std::move(transfer)};
  std::shared_future<Outcome> future = pending.outcome.get_future();
  {
    const std::lock_guard lock(mutex_);
    if (failure_.empty()) {
      submitted_.push_back(std::move(pending));
    } else {
      pending.outcome.set_value({.failure = failure_});
    }
  }
  wake_.notify_one();
  return future;
}

void Mailbox::leave() {
  const std::lock_guard lock(mutex_);
  is_leaving_ = true;
}

void Mailbox::run() {
  try {
    for (Stopwatch idle;;) {
      std::unique_lock lock(mutex_);
      if (pending_.empty())
        wake_.wait_for(lock, kIdleInterval, [&] { return is_closing_ || !submitted_.empty(); });
      if (is_closing_) return;
      const bool is_leaving = is_leaving_ && submitted_.empty();
      bool moved = !submitted_.empty();
      pending_.splice(pending_.end(), submitted_);
      lock.unlock();

      moved = take_headers(is_leaving) || moved;
      moved = pending_.remove_if([&](Pending& each) { return advance(each); }) > 0 || moved;
      if (moved) {
        idle.restart();
      } else if (!pending_.empty()) {
        back_off(idle.elapsed());
      }
    }
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    failure_ = error.what();
    pending_.splice(pending_.end(), submitted_);
    for (Pending& each : pending_) each.outcome.set_value({.failure = failure_});
  }
}

void Mailbox::send_header(int peer, const Header& header) {
  std::string bytes;
  nlohmann::json::to_msgpack(fields_of(header), bytes);
  messages_.send_header(peer, std::move(bytes));
}

bool Mailbox::take_headers(bool is_leaving) {
  using Type = Header::Type;
  bool any_send = false;
  while (const auto incoming = messages_.receive_header()) {
    const auto& [sender, bytes] = *incoming;
    Header header;
    fields_of(header) =
        nlohmann::json::from_msgpack(bytes)
            .get<std::tuple<Type, std::string, std::string, std::int64_t, std::int64_t>>();
    if (header.type == Type::kSend) {
      unmatched_.emplace_back(sender, std::move(header));
      any_send = true;
    } else if (header.type == Type::kQuestion) {
      send_header(sender, {.type = is_leaving ? Type::kLeft : Type::kPresent});
    } else {
      peers_[sender].has_answered = true;
      peers_[sender].has_left = header.type == Type::kLeft;
    }
  }
  return any_send;
}

void Mailbox::start(Pending& pending) {
  Transfer& transfer = pending.transfer;
  std::span<std::byte> bytes = transfer.buffer.as<std::byte>();
  if (transfer.is_send) {
    const int peer = transfer.peers.front();
    const std::int64_t number = peers_[peer].sends++;
    send_header(
        peer, {Header::Type::kSend, transfer.name, transfer.signature, number, std::ssize(bytes)});
    pending.ticket = messages_.start_send(peer, number, bytes);
    return;
  }
  const auto found = std::find_if(unmatched_.begin(), unmatched_.end(), [&](const auto& sent) {
    return sent.second.name == transfer.name &&
           std::count(transfer.peers.begin(), transfer.peers.end(), sent.first) > 0;
  });
  if (found == unmatched_.end()) return;
  const auto& [sender, header] = *found;
  if (header.signature != transfer.signature || header.bytes != std::ssize(bytes)) {
    pending.mismatch =
        fmt::format("ranks disagree on '{}': {} sends {}, but the receiver has {}", header.name,
                    ranks_[sender], header.signature, transfer.signature);
    pending.discarded.resize(header.bytes);
    bytes = pending.discarded;
  }
  transfer.peers = {sender};
  pending.ticket = messages_.start_receive(sender, header.number, bytes);
  unmatched_.erase(found);
}

bool Mailbox::advance(Pending& pending) {
  if (!pending.ticket) start(pending);
  if (pending.ticket && messages_.finished(*pending.ticket)) {
    pending.outcome.set_value({.failure = pending.mismatch, .peer = pending.transfer.peers[0]});
    return true;
  }
  std::string failure = find_failure(pending);
  if (failure.empty()) return false;
  // MPI cannot take a transfer back, and may yet write to the discarded bytes.
  if (!pending.discarded.empty()) new (std::nothrow) std::vector(std::move(pending.discarded));
  pending.outcome.set_value(
      {.failure = std::move(failure), .still_uses_buffers = pending.ticket.has_value()});
  return true;
}

std::string Mailbox::find_failure(Pending& pending) {
  const Transfer& transfer = pending.transfer;
  const Seconds waited = pending.clock.read();
  if (waited < std::min(kQuestionInterval, transfer.timeout)) return "";

  for (const int rank : transfer.peers) {
    Peer& peer = peers_[rank];
    if (!peer.asked || (peer.has_answered && peer.asked->read() > kQuestionInterval)) {
      send_header(rank, {.type = Header::Type::kQuestion});
      peer.asked.emplace();
      peer.has_answered = false;
    }
    if (!peer.has_answered && peer.asked->read() > silence_)
      return fmt::format("{} has not answered for {:g} s", ranks_[rank], silence_.count());
  }
  const bool is_from_any = transfer.peers.size() > 1;
  const std::string& peer = ranks_[transfer.peers[0]];
  // A rank that has left still delivers what it sent before.
  const bool is_arriving = !transfer.is_send && pending.ticket;
  if (!is_arriving && std::all_of(transfer.peers.begin(), transfer.peers.end(),
                                  [&](int rank) { return peers_[rank].has_left; })) {
    return fmt::format("{} has shut down without {} '{}'", is_from_any ? "every other rank" : peer,
                       transfer.is_send ? "receiving" : "sending", transfer.name);
  }
  if (waited < transfer.timeout) return "";
  return fmt::format("after {:g} s, {} {} '{}'", transfer.timeout.count(),
                     is_from_any ? "no rank has" : peer + " has not",
                     transfer.is_send ? "received" : "sent", transfer.name);
}

}  // namespace halay::collectives
