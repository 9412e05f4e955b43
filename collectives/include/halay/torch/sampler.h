#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <torch/data/samplers/base.h>
#include <torch/serialize/archive.h>
#include <torch/types.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "halay/base/errors.h"
#include "halay/comm/communicator.h"

namespace halay::libtorch {

/// A rank's samples of one batch.
struct RankBatch {
  std::vector<std::size_t> indices;
  std::size_t global_size = 0;

  /// A loader compares this with its batch size, to drop a short last batch.
  std::size_t size() const { return global_size; }
  // NOLINTNEXTLINE(google-explicit-constructor): a loader passes this to its data set.
  operator c10::ArrayRef<std::size_t>() const { return indices; }
};

/// Deals each batch of a data loader among the ranks, so the loader's batch size is the global
/// one. The batches are the same on any rank count, and every rank gets as many.
class DistributedSampler : public torch::data::samplers::Sampler<RankBatch> {
 public:
  /// Without a `seed`, the samples keep their order. With one, each epoch has a new order.
  DistributedSampler(const Communicator& group, std::size_t samples,
                     std::optional<std::uint64_t> seed = 0)
      : rank_(group.rank()),
        ranks_(group.size()),
        samples_(static_cast<std::int64_t>(samples)),
        seed_(seed) {}

  /// Chooses the number of the next epoch, as after a resume. Epochs count from 0.
  void set_epoch(std::int64_t epoch) {
    epoch_ = epoch;
    position_ = 0;
    order_.reset();
  }

  /// Returns the factor for this rank's mean loss in an epoch's batch, so that the average over
  /// the ranks is the mean over the global batch. It is 1 if that batch divides evenly.
  double loss_weight(std::size_t batch_index, std::size_t batch_size) const {
    const auto size = static_cast<std::int64_t>(batch_size);
    const std::int64_t count =
        std::min(size, samples_ - static_cast<std::int64_t>(batch_index) * size);
    if (count <= 0) throw InputError("an epoch has no such batch");
    return static_cast<double>(share_of(count, ranks_, rank_).size() * ranks_) /
           static_cast<double>(count);
  }

  /// A loader calls this whenever a loop over it begins, which starts the next epoch.
  void reset(std::optional<std::size_t> new_size = std::nullopt) override {
    if (new_size) samples_ = static_cast<std::int64_t>(*new_size);
    set_epoch(epoch_ + (position_ > 0 ? 1 : 0));
  }

  std::optional<RankBatch> next(std::size_t batch_size) override {
    const std::int64_t count =
        std::min(static_cast<std::int64_t>(batch_size), samples_ - position_);
    if (count <= 0) return std::nullopt;
    if (!order_.defined()) order_ = epoch_order();
    Range own = share_of(count, ranks_, rank_);
    // A loader cannot stack an empty batch, so such a rank repeats a sample, whose weight is 0.
    if (own.size() == 0) own = {0, 1};
    const std::int64_t* batch = order_.data_ptr<std::int64_t>() + position_;
    position_ += count;
    return RankBatch{{batch + own.begin, batch + own.end}, static_cast<std::size_t>(count)};
  }

  void save(torch::serialize::OutputArchive& archive) const override {
    archive.write("place", torch::tensor({epoch_, position_}), /*is_buffer=*/true);
  }

  void load(torch::serialize::InputArchive& archive) override {
    torch::Tensor place;
    archive.read("place", place, /*is_buffer=*/true);
    set_epoch(place[0].item<std::int64_t>());
    position_ = place[1].item<std::int64_t>();
  }

 private:
  torch::Tensor epoch_order() const {
    if (!seed_) return torch::arange(samples_, torch::kInt64);
    // The odd factor keeps the epochs of neighbouring seeds apart.
    const std::uint64_t mixed = *seed_ * 0x9E3779B9U + static_cast<std::uint64_t>(epoch_);
    return torch::randperm(samples_, at::detail::createCPUGenerator(mixed), torch::kInt64);
  }

  int rank_;
  int ranks_;
  std::int64_t samples_;
  std::optional<std::uint64_t> seed_;
  std::int64_t epoch_ = 0;
  /// How many samples all ranks together have taken in this epoch.
  std::int64_t position_ = 0;
  torch::Tensor order_;
};

}  // namespace halay::libtorch
