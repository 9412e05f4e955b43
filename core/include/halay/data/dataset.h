#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"
#include "halay/data/schema.h"
#include "halay/data/tensor_spec.h"

namespace halay {

class Random;

/// Samples that are read by index. Every rank has the same ones. Derive from this class for one
/// float32 input with one label, and from TensorDataset for anything else.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;

  /// An image's shape is height x width x channels.
  virtual Shape sample_shape() const = 0;

  /// Returns 0 if the label is a number to predict.
  virtual std::int64_t classes() const = 0;

  /// Fills `sample` and returns its label. Several threads may call it at once.
  virtual double read(std::int64_t index, std::span<float> sample) const = 0;

  /// Returns the label that `read` returns. Override it if a sample is slow to read.
  virtual double label_of(std::int64_t index) const;

  /// Lists the tensors of a sample, the main input first. By default they are the "input" and the
  /// "target" that `read` gives.
  virtual std::vector<TensorSpec> tensors() const;

  /// Fills one host buffer for each of `tensors()`. Several threads may call it at once.
  virtual void read_tensors(std::int64_t index, std::span<const BufferView> sample) const;

  /// Does the same, but the image is a random resized crop. By default that is cut from what
  /// `read_tensors` gives. Image files override this, and cut it from the whole picture.
  virtual void read_cropped(std::int64_t index, const Random& random,
                            std::span<const BufferView> sample) const;

  /// Returns a short text that differs when the samples do, so that a job can refuse ranks with
  /// other data, and a resume on other data. By default it covers only the sizes.
  virtual std::string fingerprint() const;

  /// Returns the name by which a user knows a sample. By default, that is its index.
  virtual std::string name_of(std::int64_t index) const { return std::to_string(index); }

  /// Returns the sample's cell in a table's id column, if the data has that column.
  virtual std::optional<std::string> id_of(std::int64_t /*index*/) const { return std::nullopt; }

  /// Lets the ranks of a host share one copy of the data, and of the decoded images if they fit in
  /// `limit_bytes` (by default, half of the free memory). Calling it is optional, and must happen
  /// before any `read`. Collective.
  virtual void cache(Communicator& /*group*/, std::optional<std::int64_t> /*limit_bytes*/) const {}

  /// Returns how much of that limit the cache has taken.
  virtual std::int64_t cached_bytes() const { return 0; }

  /// Fills the cache now and not on first use, which finds a damaged file early. Collective.
  virtual void fill_cache(Communicator& /*group*/, int /*threads*/) const {}
};

/// A data set whose samples have any named tensors: several inputs, integer ids, array targets,
/// weights or a mask. Implement `size`, `tensors` and `read_tensors`.
class TensorDataset : public Dataset {
 public:
  std::vector<TensorSpec> tensors() const override = 0;
  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override = 0;

  // These give the first tensor as the sample, and the target as the label if it is one value.
  Shape sample_shape() const final;
  std::int64_t classes() const final;
  double read(std::int64_t index, std::span<float> sample) const final;
};

using DatasetPointer = std::shared_ptr<const Dataset>;

struct DataSplits {
  DatasetPointer train;
  DatasetPointer test;
  /// Whether the validation split was cut from the training data.
  bool held_out = false;
  Schema schema;
  /// The split to choose weights and settings by, or null. If the data has no test split, `test`
  /// is this split too.
  DatasetPointer validation;
};

/// Holds out about a tenth of the samples, chosen by a hash of each. A sample stays on its side
/// when others are added or removed, duplicates stay together, and each class that can spare a
/// sample has one held out. It reads every sample. Without `shuffle` it holds out the last tenth.
/// Both parts keep the data's order.
DataSplits hold_out_tenth(const DatasetPointer& all, bool shuffle = true);

/// Holds out the tenth that data format 1 did: the last one after a shuffle with a fixed seed. The
/// data needs at least 2 samples.
DataSplits hold_out_by_place(const DatasetPointer& all, bool shuffle = true);

/// Returns scikit-learn's "balanced" weight of each class: the count of all labels, divided by the
/// count of classes that occur and by that class's count. A class that does not occur gets 1.
std::vector<float> balanced_class_weights(const Dataset& data);

/// Returns the data with a weight for each label, which is that of its class. If it has
/// such weights already, they are multiplied.
DatasetPointer with_class_weights(DatasetPointer data, std::vector<float> weights);

}  // namespace halay
