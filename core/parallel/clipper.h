#pragma once

#include <vector>

#include "halay/graph/model.h"

namespace halay {

/// Measures the norm of a model's gradients, which for a split model is that of all its parts, and
/// finds the factor that clips them. The model outlives it.
class Clipper {
 public:
  /// With `scales`, the clipper also multiplies the gradients by the factor. `max_norm` may be
  /// infinite.
  Clipper(const Model& model, double max_norm, bool scales);

  /// This is collective over the parts of a split model.
  void run() const;

  /// Each is one float32 on the device, which `run` writes.
  BufferView norm() const { return norm_.view(); }
  BufferView factor() const { return factor_.view(); }

 private:
  struct Run {
    Range elements;
    Range sums;
    Kernel sum_squares;
  };

  const Model& model_;
  std::vector<Run> runs_;
  Buffer sums_;
  Buffer norm_;
  Buffer factor_;
  Kernel clip_;
};

}  // namespace halay
