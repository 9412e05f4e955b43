#pragma once

#include <vector>

#include "core/graph/shards.h"
#include "halay/graph/model.h"

namespace halay {

/// Measures the norm of a model's gradients, over all shards or parts, and finds the factor that
/// clips them. The model outlives it.
class Clipper {
 public:
  struct Gradients {
    ArenaView values;
    /// If this is set, only this rank's shards are summed gradients, and `group` has the others.
    const Shards* shards;
    Communicator& group;
  };

  /// With `scales`, the clipper also multiplies the gradients by the factor. `max_norm` may be
  /// infinite.
  Clipper(const Model& model, const Gradients& gradients, double max_norm, bool scales);

  /// This is collective over the shards, or over the parts of a split model.
  void run() const;

  /// Each is one float32 on the device, which `run` writes.
  BufferView norm() const { return norm_.view(); }
  BufferView factor() const { return factor_.view(); }

 private:
  struct Run {
    BufferView gradients;
    Range sums;
    Kernel kernel;
  };

  Device& device_;
  /// The ranks that have the other blocks' sums, or null.
  Communicator* partners_;
  std::vector<Run> squares_;
  std::vector<Run> clips_;
  Buffer sums_;
  Buffer norm_;
  Buffer factor_;
};

}  // namespace halay
