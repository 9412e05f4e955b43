#pragma once

#include <map>
#include <optional>

#include "collectives/engine/executor.h"
#include "collectives/engine/widening.h"
#include "collectives/shared/shared_executor.h"
#include "collectives/shared/shared_handshake.h"
#include "core/base/trace.h"

namespace halay::collectives {

/// Runs one collective at a time: first its handshake, and then its stages.
class Runner final : public Phase {
 public:
  Runner(Transport& transport, std::int64_t segment_bytes);

  const HostTopology& topology() const { return topology_; }
  Windows& windows() { return windows_; }

  /// Makes the ranks of each host communicate through shared memory from now on. `window` is null
  /// for a rank that is alone on its host.
  void use_shared_memory(std::shared_ptr<std::byte> window);

  /// `collective` must stay alive until `finished` is true.
  void begin(const Collective& collective, Algorithm algorithm);

  bool advance() override;
  bool finished() const override { return phase_ == nullptr; }
  int awaited_peer() const override { return phase_->awaited_peer(); }

  /// Returns a message that says how the ranks' collectives differed, if they did. Valid once
  /// `finished` is true.
  std::optional<std::string> mismatch() const;

 private:
  struct Plan {
    Route route;
    /// Holds one pipeline for each stage of the route.
    std::vector<Pipeline> pipelines;
    Range own_shard;
  };

  const Plan& plan_for(const Signature& signature);
  void begin_handshake(const Signature& signature);
  Phase* next_phase();
  void complete();

  Transport& transport_;
  std::int64_t segment_bytes_;
  HostTopology topology_;
  Windows windows_;
  MessageHandshake message_handshake_;
  Executor executor_;
  std::optional<SharedSlots> slots_;
  std::optional<SharedHandshake> shared_handshake_;
  std::optional<SharedExecutor> shared_executor_;
  std::map<Signature, Plan> plans_;

  Widening widening_;
  bool is_widened_ = false;
  const Collective* collective_ = nullptr;
  const Plan* plan_ = nullptr;
  Handshake* handshake_ = nullptr;
  Phase* phase_ = nullptr;
  std::size_t next_stage_ = 0;
  /// The division that remains to be applied to the result.
  int divisor_ = 1;
  std::optional<trace::Span> span_;
};

}  // namespace halay::collectives
