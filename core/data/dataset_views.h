#pragma once

#include <span>
#include <utility>

#include "core/data/rows.h"
#include "halay/data/dataset.h"

namespace halay {

// These data sets give another data set's samples, selected or transformed.

/// A base class that forwards to the data set that it wraps. It does not forward `read_tensors`,
/// so that batches see what a subclass does in `read`.
class DatasetAdapter : public Dataset {
 public:
  explicit DatasetAdapter(DatasetPointer inner) : inner_(std::move(inner)) {}

  std::int64_t size() const override { return inner_->size(); }
  Shape sample_shape() const override { return inner_->sample_shape(); }
  std::int64_t classes() const override { return inner_->classes(); }
  double read(std::int64_t index, std::span<float> sample) const override {
    return inner_->read(index, sample);
  }
  std::string fingerprint() const override { return inner_->fingerprint(); }
  std::string name_of(std::int64_t index) const override { return inner_->name_of(index); }
  std::optional<std::string> id_of(std::int64_t index) const override {
    return inner_->id_of(index);
  }
  void cache(Communicator& group, std::optional<std::int64_t> limit_bytes) const override {
    inner_->cache(group, limit_bytes);
  }
  std::int64_t cached_bytes() const override { return inner_->cached_bytes(); }
  void fill_cache(Communicator& group, int threads) const override {
    inner_->fill_cache(group, threads);
  }

 protected:
  const Dataset& inner() const { return *inner_; }

 private:
  DatasetPointer inner_;
};

/// Returns part `fold` of `folds` as `test`, and the rest as `train`. Each class is spread evenly
/// over the parts, by a shuffle with a fixed seed. Throws InputError if there are too few samples.
DataSplits stratified_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold);

/// Returns a fold of a text's windows. Each part is contiguous, and `train` leaves out the
/// `overlap` samples on either side of `test`, which share words with it.
DataSplits contiguous_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold,
                           std::int64_t overlap);

DatasetPointer subset(DatasetPointer whole, Rows rows);

/// `images` are a reader's samples, which have no labels yet.
DatasetPointer normalized(DatasetPointer images, const Normalization& normalization);

}  // namespace halay
