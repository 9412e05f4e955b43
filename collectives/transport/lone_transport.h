#pragma once

#include <stdexcept>

#include "collectives/transport/transport.h"
#include "core/base/environment.h"

namespace halay::collectives {

/// The transport of a group with one rank. Its schedules are empty, so it never starts a message.
class LoneTransport final : public Transport {
 public:
  int rank() const override { return 0; }
  std::vector<int> host_ids() const override { return {0}; }
  std::string host_of(int /*rank*/) const override { return host_name(); }

  void start_send(int /*lane*/, int /*peer*/, std::span<const std::byte> /*bytes*/) override {
    throw std::logic_error("a lone rank has no peer to send to");
  }
  void start_receive(int /*lane*/, int /*peer*/, std::span<std::byte> /*bytes*/) override {
    throw std::logic_error("a lone rank has no peer to receive from");
  }
  bool finished(int /*lane*/) override { return true; }
  void cancel() noexcept override {}
  void send_probe(int /*peer*/, const ProbeMessage& /*probe*/) override {}
  std::optional<std::pair<int, ProbeMessage>> receive_probe() override { return std::nullopt; }

  std::unique_ptr<Transport> subgroup(const std::vector<int>& /*members*/,
                                      Seconds /*timeout*/) override {
    return std::make_unique<LoneTransport>();
  }
};

}  // namespace halay::collectives
