#pragma once

#include <mpi.h>

#include <array>
#include <cmath>

#include "collectives/engine/engine.h"
#include "collectives/transport/mpi_transport.h"

namespace halay::simulation {

/// A transport that blocks in simulated time, since polling would cost minutes of real time.
class SimulatedTransport final : public collectives::MpiTransport {
 public:
  using MpiTransport::MpiTransport;

  /// While the rank computes, a message is noticed only when the background thread next wakes.
  void pause(Seconds /*idle*/) override {
    double wake_up = MPI_Wtime();
    wait_for_any();
    if (!rank_computes) return;
    const double arrival = MPI_Wtime();
    for (Seconds nap = collectives::kShortestPollInterval; (wake_up += nap.count()) < arrival;)
      nap = std::min(2 * nap, collectives::kLongestPollInterval);
    smpi_usleep(static_cast<useconds_t>((wake_up - arrival) * 1e6));
  }

  // No rank can fail in a simulation, so stall probes are dropped.
  void send_probe(int /*peer*/, const collectives::ProbeMessage& /*probe*/) override {}
  std::optional<std::pair<int, collectives::ProbeMessage>> receive_probe() override {
    return std::nullopt;
  }

  bool rank_computes = false;
};

/// How long a collective takes while the ranks wait for it, and while they compute.
struct Duration {
  double awaited = 0;
  double in_background = 0;
};

/// Models one kind of collective as straight lines through a few simulated sizes. Simulating each
/// bucket of each model on many ranks would take hours.
class CollectiveModel {
 public:
  CollectiveModel(Communicator& world, SimulatedTransport& transport, Collective::Kind kind) {
    for (std::size_t size = 0; size < kSizes.size(); ++size) {
      transport.rank_computes = true;
      durations_[size].in_background = simulated(world, kind, kSizes[size]);
      transport.rank_computes = false;
      durations_[size].awaited = simulated(world, kind, kSizes[size]);
    }
  }

  Duration of(std::int64_t elements, double factor = 1) const {
    const std::size_t low = elements < kSizes[1] ? 0 : 1;
    const double along = static_cast<double>(std::max(elements, kSizes[0]) - kSizes[low]) /
                         static_cast<double>(kSizes[low + 1] - kSizes[low]);
    const auto [first, second] = std::pair(durations_[low], durations_[low + 1]);
    return {factor * std::lerp(first.awaited, second.awaited, along),
            factor * std::lerp(first.in_background, second.in_background, along)};
  }

 private:
  static constexpr std::array<std::int64_t, 3> kSizes{1 << 8, 1 << 18, 1 << 22};

  static double simulated(Communicator& world, Collective::Kind kind, std::int64_t elements) {
    // SimGrid maps all ranks' buffers onto the same few pages, so their values are meaningless.
    const BufferView buffer{static_cast<std::byte*>(SMPI_SHARED_MALLOC(4 * elements)), elements,
                            DataType::kFloat32};
    world.barrier();
    const double start = MPI_Wtime();
    world.run({.kind = kind, .buffer = buffer});
    std::array taken{MPI_Wtime() - start};
    world.allreduce(view_of(taken), ReduceOp::kMax);
    SMPI_SHARED_FREE(buffer.data);
    return taken[0];
  }

  std::array<Duration, kSizes.size()> durations_;
};

}  // namespace halay::simulation
