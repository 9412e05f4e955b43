#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "halay/comm/communicator.h"
#include "halay/data/schema.h"

namespace halay {

/// Labelled samples, read by index. Every rank has the same ones.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  /// Height x width x channels for an image.
  virtual Shape sample_shape() const = 0;
  /// 0 when a label is a number to predict.
  virtual std::int64_t classes() const = 0;
  /// Fills `sample` and returns its label. Several threads may call it at once.
  virtual double read(std::int64_t index, std::span<float> sample) const = 0;

  /// What `read` returns. Worth overriding where a sample is slow to read.
  virtual double label_of(std::int64_t index) const;

  /// A short text that differs when the samples do. It lets a job refuse ranks with other data,
  /// and a resume on other data. By default it covers only sizes.
  virtual std::string fingerprint() const;
  /// What a user knows a sample by. By default, its index.
  virtual std::string name_of(std::int64_t index) const { return std::to_string(index); }
  /// Keeps one copy for the ranks of a host, and with it what is slow to decode, if that fits in
  /// `limit_bytes`; by default, in half of the free memory. Call it before any `read` is under way.
  /// Optional, and collective.
  virtual void cache(Communicator& /*group*/, std::optional<std::int64_t> /*limit_bytes*/) const {}
  /// Internal. How much of that limit it has taken.
  virtual std::int64_t cached_bytes() const { return 0; }
  /// Internal. Fills the cache now and not on first use, which finds a damaged file early.
  /// Collective.
  virtual void fill_cache(Communicator& /*group*/, int /*threads*/) const {}
};

using DatasetPointer = std::shared_ptr<const Dataset>;

/// A base for a data set that changes another a little.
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

struct DataSplits {
  DatasetPointer train;
  DatasetPointer test;
  /// Whether `test` was cut from the training data.
  bool held_out = false;
  Schema schema;
  /// The split to choose weights and settings by, or null. Without a test split it is also `test`.
  DatasetPointer validation;
};

/// Sets aside about a tenth, by a hash of each sample: a sample keeps its side when others come or
/// go, copies stay together, and each class that can spare a sample has one there. It reads every
/// sample. Without `shuffle` it takes the last tenth. Both parts keep the data's order.
DataSplits hold_out_tenth(const DatasetPointer& all, bool shuffle = true);

/// The tenth of data format 1: the last after a shuffle with a fixed seed. Needs 2 samples.
DataSplits hold_out_by_place(const DatasetPointer& all, bool shuffle = true);

/// Part `fold` of `folds` as `test`, and the rest as `train`. Each class is spread evenly over the
/// parts, by a shuffle with a fixed seed. Throws InputError if there are too few samples.
DataSplits stratified_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold);

/// The same for windows of a text: each part is one run, and `train` leaves out the `overlap`
/// samples on either side of it, which share words with it.
DataSplits contiguous_fold(const DatasetPointer& all, std::int64_t folds, std::int64_t fold,
                           std::int64_t overlap);

/// Some of `whole`, in its order.
DatasetPointer subset(DatasetPointer whole, std::span<const std::int64_t> indices);

DatasetPointer normalized(DatasetPointer images, const Normalization& normalization);

}  // namespace halay
