#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/back_off.h"
#include "core/comm/messages.h"
#include "halay/base/clock.h"

namespace halay::collectives {

/// A small out-of-band message with which ranks find out which rank stalls a collective.
struct ProbeMessage {
  /// kGiveUp says that the sender has timed out and reports the error itself.
  enum class Kind : std::uint8_t { kQuestion, kAnswer, kGiveUp };
  static constexpr int kKinds = 3;

  Kind kind = Kind::kQuestion;
  /// Whether the sender holds an Excuse.
  bool excused = false;
  /// How many collectives the sender has started.
  std::int64_t started = 0;
  /// Whether the sender is stalled too, and whether the rank that it waits for is excused.
  bool waiting = false;
  bool waiting_for_excused = false;
};

/// Provides non-blocking messages between the ranks of a group, and shared memory within a host.
/// Messages between two ranks arrive in the order in which they were started. Buffering is not
/// guaranteed, so a send may not finish until its receive has started. Only one thread at a time
/// may use a transport. Failures throw CommunicationError.
class Transport {
 public:
  /// A lane is a slot for one request, numbered from 0. A message occupies its lane until it has
  /// finished.
  static constexpr int kLanes = 32;

  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual std::string host_of(int rank) const = 0;
  /// Returns one id for each rank. Ranks that can share memory have equal ids.
  virtual std::vector<int> host_ids() const = 0;

  virtual void start_send(int lane, int peer, std::span<const std::byte> bytes) = 0;
  /// The message may be shorter than `bytes`.
  virtual void start_receive(int lane, int peer, std::span<std::byte> bytes) = 0;
  /// Makes progress on all messages, and returns whether the one in `lane` has finished, which
  /// frees the lane.
  virtual bool finished(int lane) = 0;
  /// Cancels as many of the messages in flight as it can.
  virtual void cancel() noexcept = 0;

  /// Never blocks. A rank has at most one probe message of each kind in flight to each peer.
  virtual void send_probe(int peer, const ProbeMessage& probe) = 0;
  /// Returns the sender's rank and its message, if one has arrived.
  virtual std::optional<std::pair<int, ProbeMessage>> receive_probe() = 0;

  /// Pauses a polling loop in which nothing has moved for `idle`.
  virtual void pause(Seconds idle) { back_off(idle); }

  /// Returns how many more bytes of shared memory this host's ranks can allocate.
  virtual std::int64_t shareable_bytes() const { return 0; }
  /// Returns zeroed shared memory with `bytes_each` for each rank of this host, in rank order, or
  /// null on failure. `bytes_each` must be a multiple of the page size. Blocks until all ranks of
  /// the host have called it.
  virtual std::shared_ptr<std::byte> open_window(std::int64_t /*bytes_each*/, Seconds /*timeout*/) {
    return nullptr;
  }

  /// Returns a transport between `members`, which are ranked in that order. Blocks until all
  /// members have called it.
  virtual std::unique_ptr<Transport> subgroup(const std::vector<int>& members, Seconds timeout) = 0;

  /// Returns messages between the same ranks, or null if this transport has none. Blocks until all
  /// ranks have called it.
  virtual std::unique_ptr<Messages> open_messages(Seconds /*timeout*/) { return nullptr; }
};

}  // namespace halay::collectives
