#pragma once

#include "core/comm/messages.h"

namespace halay::collectives {

class MpiTransport;

/// Messages on an MPI communicator of their own.
class MpiMessages final : public Messages {
 public:
  /// Connects the ranks of `group`, or else the whole job. Collective.
  explicit MpiMessages(Seconds timeout, const MpiTransport* group = nullptr);
  MpiMessages(const MpiMessages&) = delete;
  MpiMessages& operator=(const MpiMessages&) = delete;
  ~MpiMessages() override;

  void send_header(int peer, std::string header) override;
  std::optional<std::pair<int, std::string>> receive_header() override;
  Ticket start_send(int peer, std::int64_t number, std::span<const std::byte> bytes) override;
  Ticket start_receive(int peer, std::int64_t number, std::span<std::byte> bytes) override;
  bool finished(Ticket ticket) override;
  void cancel() noexcept override;

 private:
  struct State;

  void start_next_header();

  std::unique_ptr<State> state_;
};

}  // namespace halay::collectives
