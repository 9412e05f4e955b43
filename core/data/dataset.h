#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/base/shape.h"

namespace halay {

/// Labelled samples, read by index. Every rank has the same ones.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  /// Height x width x channels for an image.
  virtual Shape sample_shape() const = 0;
  virtual std::int64_t classes() const = 0;

  /// Fills `sample` and returns its label. Called from loaders' threads.
  virtual std::int32_t read(std::int64_t index, std::span<float> sample) const = 0;

  /// A short text that differs when the samples do. It lets a job refuse ranks with other data,
  /// and a resume on other data. By default it covers only sizes.
  virtual std::string fingerprint() const;
};

using DatasetPointer = std::shared_ptr<const Dataset>;

struct DataSplits {
  DatasetPointer train;
  DatasetPointer test;
  /// Whether `test` was cut from the training data.
  bool held_out = false;
};

/// Sets aside the last tenth, after a shuffle with a fixed seed: every run and every later
/// evaluation finds the same split. Both parts keep the data's order. Needs 2 samples.
DataSplits hold_out_tenth(const DatasetPointer& all);

}  // namespace halay
