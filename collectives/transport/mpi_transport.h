#pragma once

#include <mpi.h>

#include <array>
#include <mutex>
#include <string_view>

#include "collectives/transport/transport.h"

namespace halay::collectives {

/// Throws a CommunicationError that names `action`, unless `status` is MPI_SUCCESS.
void check_mpi(int status, std::string_view action);

/// Stops the threads that poll for other ranks' messages, so that MPI can be finalised while a
/// group is still open.
void stop_all_probes();

/// Returns a lock that delays `stop_all_probes`. After that call, the lock owns nothing.
std::unique_lock<std::mutex> lock_running_mpi();

/// A transport that uses MPI's point-to-point calls on its own communicator.
class MpiTransport : public Transport {
 public:
  /// Takes ownership of `communicator`. Collective.
  explicit MpiTransport(MPI_Comm communicator);
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override;

  MPI_Comm communicator() const { return communicator_; }

  int rank() const override { return rank_; }
  std::string host_of(int rank) const override { return hosts_.at(rank); }
  std::vector<int> host_ids() const override { return host_ids_; }

  void start_send(int lane, int peer, std::span<const std::byte> bytes) override;
  void start_receive(int lane, int peer, std::span<std::byte> bytes) override;
  bool finished(int lane) override;
  void cancel() noexcept override;
  void send_probe(int peer, const ProbeMessage& probe) override;
  std::optional<std::pair<int, ProbeMessage>> receive_probe() override;

  std::int64_t shareable_bytes() const override;
  std::shared_ptr<std::byte> open_window(std::int64_t bytes_each, Seconds timeout) override;
  std::unique_ptr<Transport> subgroup(const std::vector<int>& members, Seconds timeout) override;
  std::unique_ptr<Messages> open_messages(Seconds timeout) override;

 protected:
  /// Blocks, with no deadline, until some message in flight has finished.
  void wait_for_any();

 private:
  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    int peer = 0;
    bool incoming = false;
  };

  void check(int status, const Message& message) const;

  MPI_Comm communicator_;
  MPI_Comm own_host_ = MPI_COMM_NULL;
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::vector<int> host_ids_;
  std::array<Message, kLanes> lanes_;
  /// Keeps the latest probe message of each kind for each peer, since MPI may still be sending it.
  std::vector<std::array<ProbeMessage, ProbeMessage::kKinds>> probes_;
};

}  // namespace halay::collectives
