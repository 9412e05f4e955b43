#pragma once

#include "halay/graph/model.h"

namespace halay {

/// Looks for NaN and infinity in a rank's own gradients, before the sum spreads them to all ranks
/// and hides where they came from. The model outlives it.
class GradientGuard {
 public:
  GradientGuard(const Model& model, const std::vector<Range>& buckets, int rank);

  /// Searches the buckets within the first `elements` that this step has not searched yet.
  void search_through(std::int64_t elements);

  /// One float64 on the device, to be reduced by its minimum: 0, or below 0 for a find. It stays
  /// so.
  BufferView finding() const { return finding_.view(); }

  /// Begins a new step.
  void rewind() { next_ = 0; }

  /// The rank, and the tensor's name, of a `finding` below 0.
  std::pair<int, std::string> culprit(double finding) const;

 private:
  struct Search {
    Range bucket;
    Kernel kernel;
  };

  const Model& model_;
  Buffer finding_;
  std::vector<Search> searches_;
  std::size_t next_ = 0;
};

}  // namespace halay
