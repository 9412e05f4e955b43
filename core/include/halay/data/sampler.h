#pragma once

#include <span>
#include <vector>

#include "halay/base/range.h"
#include "halay/data/batch.h"

namespace halay {

class Random;

/// Returns the numbers from 0 to `count` - 1 in random order.
std::vector<std::int64_t> permutation(std::int64_t count, const Random& random);

struct SamplerOptions {
  /// The samples of one step, over all ranks. It need not divide evenly among them.
  std::int64_t global_batch = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// In a short batch, this fills the first ranks' shares and leaves the last ranks empty.
  /// Prediction uses it, so that the samples that are computed together do not depend on the rank
  /// count.
  bool full_shares = false;
  /// If an epoch's last batch would have one sample, this adds it to the batch before. Set it for a
  /// model with batch norm, which learns nothing from one sample.
  bool no_lone_sample = false;
  /// For a model with batch norm, set this to its `ModelOptions::passes`. Each pass is then a
  /// contiguous part of the global batch, so that its statistics do not depend on the rank count.
  std::int64_t passes = 1;
  /// With this, a large data set's shuffle is computed place by place, and takes no memory. Its
  /// order differs from that of the stored shuffle, which takes 8 bytes a sample.
  bool computed_order = false;
  /// If this is above 0, it replaces `passes`. Each global batch is cut into this many slices,
  /// which the ranks take in turn, one in each pass. See `ModelOptions::slices`.
  std::int64_t slices = 0;
};

/// Says which samples a rank takes in each step. The global batch is a function of the seed and
/// the step alone; a rank takes a contiguous part of it. Steps and epochs count from 1.
class Sampler {
 public:
  struct Draw {
    /// The samples' indices in the data set. They are valid until the next draw.
    std::span<const std::int64_t> indices;
    /// The position of the first of these samples in the global batch.
    std::int64_t first_sample = 0;
    std::int64_t global_samples = 0;
    /// This is empty unless the options ask for passes or slices, and is valid until the next draw.
    std::span<const PassShare> passes;

    /// Returns the position of `indices[row]` in the global batch.
    std::int64_t place_of(std::int64_t row) const;
  };

  Sampler(std::int64_t samples, const SamplerOptions& options, int rank, int ranks);

  const SamplerOptions& options() const { return options_; }
  std::int64_t steps_per_epoch() const;
  std::int64_t epoch_of(std::int64_t step) const { return divide_up(step, steps_per_epoch()); }
  Range steps_of(std::int64_t epoch) const;

  /// Returns how many samples this rank takes in `step`. Only an epoch's last step can differ.
  std::int64_t share_size(std::int64_t step) const;

  Draw draw(std::int64_t step);

 private:
  /// Returns the positions of the step's samples in the epoch's order.
  Range global_batch(std::int64_t step) const;
  /// Returns this rank's rows in each pass of the step.
  std::vector<PassShare> shares(std::int64_t step) const;
  std::vector<PassShare> slices(std::int64_t samples) const;

  std::int64_t samples_;
  SamplerOptions options_;
  int rank_;
  int ranks_;
  std::int64_t ordered_epoch_ = 0;
  std::vector<std::int64_t> order_;
  std::vector<std::int64_t> drawn_;
  std::vector<PassShare> drawn_passes_;
};

}  // namespace halay
