#pragma once

#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "collectives/named/outcome.h"
#include "collectives/transport/mpi_messages.h"
#include "core/base/wait_clock.h"

namespace halay::collectives {

/// A send to one rank, or a receive from one.
struct Transfer {
  bool is_send = false;
  /// A send has one peer. A receive takes the first message from any of these.
  std::vector<int> peers;
  /// A receive matches the oldest send that has the same name.
  std::string name;
  /// Describes the buffer. A receive fails unless its send has the same signature and size.
  std::string signature;
  /// Host memory, which the caller must not touch until the transfer has ended.
  BufferView buffer;
  Seconds timeout{1800};
};

/// Runs sends and receives between pairs of ranks, on its own thread. Unlike a Negotiator's
/// operations, they need nothing from the other ranks.
///
/// A send is a header and then the data, which the receiver takes straight into the buffer of the
/// matching receive. A rank that has waited for a second asks its peer whether it is still there.
class Mailbox {
 public:
  /// `ranks` holds the name of each rank of the MPI job, for messages. A peer that does not answer
  /// for `silence` counts as lost. Collective over the whole job.
  Mailbox(std::vector<std::string> ranks, Seconds silence);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  /// Any thread may call it.
  std::shared_future<Outcome> submit(Transfer transfer);
  /// Says that this rank will submit nothing more. Other ranks that wait for it then fail.
  void leave();

 private:
  struct Header {
    enum class Type : std::uint8_t { kSend, kQuestion, kPresent, kLeft } type = Type::kSend;
    std::string name;
    std::string signature;
    std::int64_t number = 0;
    std::int64_t bytes = 0;
  };
  struct Pending {
    Transfer transfer;
    std::promise<Outcome> outcome;
    std::optional<MpiMessages::Ticket> ticket;
    WaitClock clock{Seconds(10)};
    /// A receive that does not fit its send takes the data here, so that the sender can go on.
    std::vector<std::byte> discarded;
    std::string mismatch;
  };
  struct Peer {
    std::int64_t sends = 0;
    /// Runs from the last question to this peer.
    std::optional<WaitClock> asked;
    bool has_answered = false;
    bool has_left = false;
  };

  void run();
  void send_header(int peer, const Header& header);
  bool take_headers(bool is_leaving);
  void start(Pending& pending);
  /// Returns whether the transfer has ended.
  bool advance(Pending& pending);
  /// Returns the error of a transfer that can no longer succeed, and otherwise "".
  std::string find_failure(Pending& pending);

  std::vector<std::string> ranks_;
  Seconds silence_;
  MpiMessages messages_;
  std::vector<Peer> peers_;
  std::list<Pending> pending_;
  /// The sends of other ranks that no receive has matched, oldest first, each with its sender.
  std::list<std::pair<int, Header>> unmatched_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Pending> submitted_;
  std::string failure_;
  bool is_leaving_ = false;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace halay::collectives
