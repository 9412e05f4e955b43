#pragma once

#include <span>
#include <vector>

#include "halay/base/random.h"
#include "halay/base/range.h"
#include "halay/data/batch.h"

namespace halay {

/// 0 to `count` - 1 in random order.
std::vector<std::int64_t> permutation(std::int64_t count, const Random& random);

struct SamplerOptions {
  /// Over all ranks. It need not divide evenly.
  std::int64_t global_batch = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Internal. Leaves the last ranks empty in a short batch, so that no sample's company in a share
  /// depends on the rank count.
  bool full_shares = false;
  /// For a model with batch norm, which learns nothing from one sample: if an epoch's last batch
  /// would have only one, it joins the batch before.
  bool no_lone_sample = false;
  /// For such a model, its `ModelOptions::passes`. Each pass is then a run of the global batch that
  /// all ranks share, so that its statistics do not depend on their count.
  std::int64_t passes = 1;
};

/// Says which samples a rank takes in each step. The global batch is a function of the seed and
/// the step alone; a rank takes one run of it. Steps and epochs count from 1.
class Sampler {
 public:
  struct Draw {
    /// Valid until the next draw.
    std::span<const std::int64_t> indices;
    /// The place of the first of them in the global batch.
    std::int64_t first_sample = 0;
    std::int64_t global_samples = 0;
    /// Empty unless `SamplerOptions::passes` is above 1. Also valid until the next draw.
    std::span<const PassShare> passes;

    /// The place of `indices[row]` in the global batch.
    std::int64_t place_of(std::int64_t row) const;
  };

  Sampler(std::int64_t samples, const SamplerOptions& options, int rank, int ranks);

  std::uint64_t seed() const { return options_.seed; }
  std::int64_t steps_per_epoch() const;
  std::int64_t epoch_of(std::int64_t step) const { return divide_up(step, steps_per_epoch()); }
  Range steps_of(std::int64_t epoch) const;

  /// How many samples this rank takes in `step`. Only an epoch's last step differs from step 1.
  std::int64_t share_size(std::int64_t step) const;

  Draw draw(std::int64_t step);

 private:
  /// The step's places in its epoch's order.
  Range global_batch(std::int64_t step) const;
  /// This rank's part in each pass of the step.
  std::vector<PassShare> shares(std::int64_t step) const;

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
