#pragma once

#include <functional>
#include <optional>

#include "core/checkpoint/spare_copies.h"
#include "core/comm/device_communicator.h"
#include "core/train/training_loop.h"

namespace halay {

/// Lets the survivors of a lost rank save their last whole step. They make no MPI call, since one
/// may block for good. Instead they take turns by a lock in the run folder, and rank 0 goes first.
///
/// The folder's own lock names this launch until one of them has saved. A survivor that finds
/// another name there is too late, or sees another folder than rank 0, and writes nothing.
class Rescue {
 public:
  /// Brings the run's records up to `step`, and returns the options of its checkpoint. It returns
  /// nothing if this rank cannot save that step.
  using Prepare = std::function<std::optional<CheckpointOptions>(std::int64_t step)>;

  /// The parts have a lifeline, and outlive this object. Collective.
  explicit Rescue(const LoopParts& parts);
  Rescue(const Rescue&) = delete;
  Rescue& operator=(const Rescue&) = delete;
  ~Rescue();

  /// Returns whether this rank saves first if rank 0 is lost. Two ranks do: the next that sees the
  /// run folder, and the first such rank on another host.
  bool is_deputy() const { return is_deputy_; }
  /// Returns null unless the run keeps spare copies.
  SpareCopies* spares() { return spares_ ? &*spares_ : nullptr; }

  /// Returns when some survivor has saved, or none can. It logs what became of the step.
  void run(const CommunicationError& error, const Prepare& prepare);

 private:
  void find_savers();
  /// Returns whether the run folder that this rank sees still names this launch in its lock.
  bool owns_folder() const;
  /// Returns how long to allow for another rank to write the state.
  Seconds time_to_save() const;
  void take_turn(const PeerLoss& loss, const Prepare& prepare);
  std::optional<WholeStep> find_whole_step() const;
  /// Returns the words for the log, or nothing if another survivor should try.
  std::optional<std::string> save(const Prepare& prepare) const;

  const LoopParts& parts_;
  const std::int64_t first_step_;
  std::string launch_;
  /// The ranks that see the run folder.
  std::vector<int> savers_;
  bool is_deputy_ = false;
  std::int64_t state_bytes_ = 0;
  Path shares_folder_;
  std::optional<SpareCopies> spares_;
  /// This is null on CPUs.
  DeviceCommunicator* gpus_;
  /// Whether an abort of the GPUs' collectives may have let an update go on with wrong gradients.
  bool is_spoilt_ = false;
};

}  // namespace halay
