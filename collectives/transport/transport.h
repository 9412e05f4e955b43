#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/back_off.h"
#include "halay/base/clock.h"

namespace halay::collectives {

/// A small message beside the collectives, by which ranks find out who is holding them up.
struct ProbeMessage {
  /// A farewell says that the sender has given up its wait, and reports why.
  enum class Kind : std::uint8_t { kQuestion, kAnswer, kGiveUp };
  static constexpr int kKinds = 3;

  Kind kind = Kind::kQuestion;
  /// Whether the sender is at a task that may take long.
  bool excused = false;
  /// How many collectives the sender has started.
  std::int64_t started = 0;
  /// Whether the sender has waited long too, and whether that is for a rank that is excused.
  bool waiting = false;
  bool waiting_for_excused = false;
};

/// Non-blocking messages between the ranks of a group, and memory that a host's ranks share.
/// Messages between two ranks arrive in the order they were started. Nothing is buffered for
/// certain: a send may stay unfinished until its receive has started. Used by one thread at a time;
/// failures throw CommunicationError.
class Transport {
 public:
  /// Each message in flight takes one lane, numbered from 0, until it has finished.
  static constexpr int kLanes = 32;

  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual std::string host_of(int rank) const = 0;
  /// One for each rank, equal for ranks that can share memory.
  virtual std::vector<int> host_ids() const = 0;

  virtual void start_send(int lane, int peer, std::span<const std::byte> bytes) = 0;
  /// The message may be shorter than `bytes`.
  virtual void start_receive(int lane, int peer, std::span<std::byte> bytes) = 0;
  /// Moves messages along, and says whether this lane's has finished, which frees the lane.
  virtual bool finished(int lane) = 0;
  /// Withdraws what it can of the messages in flight.
  virtual void cancel() noexcept = 0;

  /// Never blocks. A rank has at most one note of each kind on the way to each peer.
  virtual void send_probe(int peer, const ProbeMessage& probe) = 0;
  /// The sender and its note, if one has come.
  virtual std::optional<std::pair<int, ProbeMessage>> receive_probe() = 0;

  /// Called when nothing has moved for `idle`.
  virtual void pause(Seconds idle) { back_off(idle); }

  /// How much more this host's ranks could share.
  virtual std::int64_t shareable_bytes() const { return 0; }
  /// Zeroed memory with `bytes_each`, a multiple of the page size, for each rank of this host in
  /// turn. Null if that failed. It blocks until they all call it.
  virtual std::shared_ptr<std::byte> open_window(std::int64_t /*bytes_each*/, Seconds /*timeout*/) {
    return nullptr;
  }

  /// A transport between `members`, in that order. It blocks until they all call it.
  virtual std::unique_ptr<Transport> subgroup(const std::vector<int>& members, Seconds timeout) = 0;
};

}  // namespace halay::collectives
