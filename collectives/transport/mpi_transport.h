#pragma once

#include <mpi.h>

#include <array>
#include <string_view>
#include <vector>

#include "collectives/transport/transport.h"

namespace halay {

/// Throws a CommunicationError that names `action`, unless `status` is MPI_SUCCESS.
void check_mpi(int status, std::string_view action);

/// Point-to-point MPI on a communicator that nothing else uses, and that outlives this.
class MpiTransport final : public Transport {
 public:
  /// Collective.
  explicit MpiTransport(MPI_Comm communicator);

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(hosts_.size()); }
  std::string host_of(int rank) const override { return hosts_.at(rank); }

  void start_send(int lane, int peer, std::span<const std::byte> bytes) override;
  void start_receive(int lane, int peer, std::span<std::byte> bytes) override;
  bool finished(int lane) override;
  void cancel() noexcept override;

 private:
  struct Message {
    MPI_Request request = MPI_REQUEST_NULL;
    int peer = 0;
    int bytes = 0;
    bool incoming = false;
  };

  void check(int status, const Message& message) const;

  MPI_Comm communicator_;
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::array<Message, kLanes> lanes_;
};

}  // namespace halay
