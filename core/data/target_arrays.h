#pragma once

#include "core/data/labels.h"
#include "core/data/rows.h"

// Several values for a sample may be a one-hot label, numbers, yes-or-no answers, or a class at
// each place, as in a mask.
namespace halay {

/// Decides from the training labels whether the targets are arrays, and of which kind. It sets
/// `options.regression` to whether they are anything but classes.
void choose_target_form(const Labels& train, DataOptions& options, Schema& schema);

/// Keeps the labels' arrays or their single values, as `schema` has it. Throws InputError if the
/// labels have another form.
void settle_targets(Labels& labels, const Schema& schema, bool is_regression);

/// Makes each value that occurs in any split's masks a class, unless `options` has their count.
void find_mask_classes(const std::vector<const Labels*>& splits, const DataOptions& options,
                       Schema& schema);

/// Returns the scale that brings targets of grey levels into 0 to 1, as it does the inputs.
Scale scale_of_pictures(const TargetArrays& arrays);

/// Returns the mean and the deviation of each column of targets, over `rows`.
std::vector<Scale> scales_of_columns(const readers::Array& array, const Rows& rows);

/// Turns a split's arrays into the targets that the loss takes.
class ArrayTargets {
 public:
  /// Throws InputError if a value is no such target.
  ArrayTargets(const Labels& labels, const Schema& schema);

  /// Returns the target, and then its weights if some values are ignored.
  std::vector<TensorSpec> tensors() const;
  const readers::Array& array() const { return *array_; }
  void read(std::int64_t index, std::span<const BufferView> tensors) const;

 private:
  /// `values` are the whole numbers among the targets, without the ignored ones.
  void scale_answers(const Labels& labels, const std::vector<double>& values);
  std::int32_t class_of(double value) const;

  readers::ArrayPointer array_;
  TensorSpec spec_;
  /// These repeat along the last axis.
  std::vector<Scale> scales_;
  std::vector<double> ignored_;
  /// The class of each value of a mask, from `least_` on.
  std::vector<std::int32_t> classes_;
  double least_;
};

}  // namespace halay
