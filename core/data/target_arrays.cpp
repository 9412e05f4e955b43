#include "core/data/target_arrays.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/base/text.h"
#include "core/data/readers/table_source.h"

namespace halay {
namespace {

bool are_zeros_and_ones(const TargetArrays::Summary& summary) {
  return summary.quantities == 0 && summary.least >= 0 && summary.most <= 1;
}

[[noreturn]] void reject_not_one_hot(const Labels& labels) {
  reject_file(
      labels.source,
      fmt::format(
          "row {} is not one-hot: it must hold one 1, and zeros; for several labels in a row, "
          "set loss = \"binary-cross-entropy\" in a model file",
          labels.arrays->summary.first_not_one_hot));
}

void require_classes(const Labels& labels) {
  const TargetArrays::Summary& summary = labels.arrays->summary;
  if (summary.quantities == 0) return;
  reject_file(
      labels.source,
      fmt::format(
          "its targets of {} run from {:g} to {:g}, and are not all class numbers; to predict "
          "numbers, set loss = \"mse\" in a model file",
          shape_text(labels.arrays->shape()), summary.least, summary.most));
}

}  // namespace

void choose_target_form(const Labels& train, DataOptions& options, Schema& schema) {
  schema.binary = options.binary;
  if (!train.arrays) return;
  const TargetArrays& arrays = *train.arrays;
  const TargetArrays::Summary& summary = arrays.summary;
  const Shape shape = arrays.shape();
  if (!options.regression && !options.binary && shape.size() == 1) {
    const bool may_be_one_hot = arrays.columns.empty() && are_zeros_and_ones(summary);
    if (may_be_one_hot && summary.not_one_hot == 0) {
      if (options.classes == 0) schema.classes = shape[0];
      return;
    }
    // A few such rows are more likely damage than a sign of several labels.
    if (may_be_one_hot &&
        (summary.not_one_hot == 1 || 10 * summary.not_one_hot < arrays.array->rows()))
      reject_not_one_hot(train);
    schema.binary = options.may_be_binary && are_zeros_and_ones(summary);
    options.regression = options.quantities == DataOptions::Quantities::kRegress;
  }
  options.regression = options.regression || schema.binary;
  schema.target_shape = shape;
  schema.target_columns = arrays.columns;
}

void settle_targets(Labels& labels, const Schema& schema, bool is_regression) {
  if (!labels.arrays && (labels.values.empty() || schema.target_shape.empty())) return;
  const Shape shape = labels.arrays ? labels.arrays->shape() : Shape();
  if (shape == schema.target_shape) {
    labels.values = {};
  } else if (schema.target_shape.empty() && shape.size() == 1 && !is_regression) {
    if (labels.arrays->summary.not_one_hot > 0) reject_not_one_hot(labels);
    labels.arrays.reset();
  } else {
    const auto text = [](const Shape& some) {
      return some.empty() ? "one label" : "targets of " + shape_text(some);
    };
    reject_file(labels.source, fmt::format("has {} for each sample, but the training data has {}",
                                           text(shape), text(schema.target_shape)));
  }
}

void find_mask_classes(const std::vector<const Labels*>& splits, const DataOptions& options,
                       Schema& schema) {
  std::set<double> values;
  for (const Labels* split : splits) {
    require_classes(*split);
    values.insert(split->arrays->distinct.begin(), split->arrays->distinct.end());
  }
  schema.classes = options.classes > 0 ? options.classes : std::ssize(values);
  if (schema.classes < 2) reject_file(splits[0]->source, "has only one class");
  if (options.classes > 0 ||
      (*values.begin() == 0 && *values.rbegin() < static_cast<double>(values.size())))
    return;
  for (const double value : values) schema.class_names.push_back(class_name_for(value));
}

std::vector<Scale> scales_of_columns(const readers::Array& array, const Rows& rows) {
  std::vector<readers::RunningScale> columns(array.row_elements());
  std::vector<double> values(columns.size());
  // Every rank reads these rows, so their number is bounded.
  constexpr std::int64_t kMostRows = 1 << 18;
  constexpr std::int64_t kMostValues = 1 << 26;
  for (const std::int64_t row :
       rows.thinned_to(std::min(kMostRows, divide_up(kMostValues, array.row_elements())))) {
    array.read<double>({row, row + 1}, values);
    for (std::size_t column = 0; column < columns.size(); ++column)
      columns[column].add(values[column]);
  }
  std::vector<Scale> scales(columns.size());
  std::transform(columns.begin(), columns.end(), scales.begin(),
                 std::mem_fn(&readers::RunningScale::result));
  return scales;
}

ArrayTargets::ArrayTargets(const Labels& labels, const Schema& schema)
    : array_(labels.arrays->array),
      spec_{TensorSpec::kTarget, schema.target_shape,
            schema.classes > 0 ? DataType::kInt32 : DataType::kFloat32, schema.classes},
      scales_(schema.target_scales),
      least_(labels.arrays->summary.least) {
  const double most = labels.arrays->summary.most;
  if (schema.binary && array_->is_bytes() && most == UINT8_MAX) {
    scales_ = {{0, UINT8_MAX}};
  } else if (schema.binary && (least_ < 0 || most > 1)) {
    reject_file(labels.source, fmt::format("its targets run from {:g} to {:g}, but a binary "
                                           "cross-entropy takes 0 to 1, or bytes with 255 for yes",
                                           least_, most));
  }
  if (schema.classes == 0) return;
  require_classes(labels);
  const std::vector<double>& values = labels.arrays->distinct;
  const Targets class_of =
      targets_of({.source = labels.source,
                  .values = values,
                  .place = [](std::size_t /*index*/) { return "some places"; }},
                 schema);
  classes_.resize(static_cast<std::size_t>(most - least_) + 1);
  for (std::int64_t index = 0; index < std::ssize(values); ++index)
    classes_[static_cast<std::size_t>(values[index] - least_)] =
        static_cast<std::int32_t>(class_of(index));
}

void ArrayTargets::read(std::int64_t index, BufferView target) const {
  const Range row{index, index + 1};
  if (spec_.classes > 0) {
    const std::vector<float> values = array_->numbers<float>(row);
    std::transform(values.begin(), values.end(), target.as<std::int32_t>().begin(),
                   [&](float value) {
                     // A file that has changed since its scan may hold anything. The loader refuses
                     // a -1.
                     const double place = value - least_;
                     return place >= 0 && place < static_cast<double>(classes_.size())
                                ? classes_[static_cast<std::size_t>(place)]
                                : -1;
                   });
  } else if (scales_.empty()) {
    array_->read(row, target.as<float>());
  } else {
    const std::vector<double> values = array_->numbers<double>(row);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Scale& scale = scales_[i % scales_.size()];
      target.as<float>()[i] = static_cast<float>((values[i] - scale.mean) / scale.deviation);
    }
  }
}

}  // namespace halay
