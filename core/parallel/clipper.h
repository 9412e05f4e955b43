#pragma once

#include <vector>

#include "halay/graph/model.h"

namespace halay {

/// Scales a model's gradients down to a norm, which for a split model is that of all its parts.
/// The model outlives it.
class Clipper {
 public:
  Clipper(const Model& model, double max_norm);

  /// This is collective over the parts of a split model.
  void clip() const;

 private:
  struct Run {
    Range elements;
    Range sums;
    Kernel sum_squares;
  };

  const Model& model_;
  std::vector<Run> runs_;
  Buffer sums_;
  Kernel scale_;
};

}  // namespace halay
