#pragma once

#include "core/graph/shards.h"
#include "halay/graph/model.h"

namespace halay {

/// Looks for NaN and infinity in gradients. The model outlives it.
class NonFiniteDetector {
 public:
  NonFiniteDetector(const Model& model, const ArenaView& gradients,
                    const std::vector<Range>& buckets, int rank);

  /// Searches the buckets within the first `elements` that this step has not searched yet.
  void search_through(std::int64_t elements);

  /// Returns one float64 on the device, which ranks reduce by its minimum. It is 0 until a bad
  /// value is found, and negative from then on.
  BufferView finding() const { return finding_.view(); }

  /// Begins a new step.
  void rewind() { next_ = 0; }

  /// Returns the rank and the name of the tensor that a negative `finding` points to.
  std::pair<int, std::string> locate(double finding) const;

 private:
  struct Search {
    Range bucket;
    std::byte* values;
    Kernel kernel;
  };

  const Model& model_;
  Buffer finding_;
  std::vector<Search> searches_;
  std::size_t next_ = 0;
};

}  // namespace halay
