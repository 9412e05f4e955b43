#include "core/data/target_arrays.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/data/readers/table_source.h"

namespace halay {
namespace {

/// Up to this many values in an array are taken for classes, even if they lie far apart.
constexpr std::size_t kFewValues = 32;

bool are_zeros_and_ones(const TargetArrays::Summary& summary) {
  return summary.quantities == 0 && summary.least >= 0 && summary.most <= 1;
}

bool has(const std::vector<double>& values, double value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

/// Returns whether the targets are pictures, or are black and white.
bool are_grey_levels(const TargetArrays& arrays) {
  const std::vector<double>& values = arrays.distinct;
  if (arrays.summary.quantities > 0 || values[0] < 0) return false;
  return values.size() > kFewValues || values == std::vector{0.0, 255.0} ||
         values == std::vector{255.0};
}

/// Data sets mark places without a label by 255, and PyTorch does by -100.
std::vector<double> usual_ignored_labels(const TargetArrays& arrays, const DataOptions& options) {
  const std::vector<double>& values = arrays.distinct;
  if (values.size() < 3 || arrays.summary.quantities > 0) return {};
  if (values[0] == -100 && values[1] >= 0) return {-100};
  // Classes are numbered with few gaps, and grey levels reach up to white.
  const double highest_class = std::clamp(1.25 * static_cast<double>(values.size()), 64.0, 240.0);
  const bool stands_apart = values.back() == 255 && values.end()[-2] <= highest_class;
  return stands_apart && options.classes <= 255 ? std::vector{255.0} : std::vector<double>();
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

void choose_arrays(const Labels& train, DataOptions& options, Schema& schema) {
  schema.binary = options.binary;
  if (!train.arrays) return;
  const TargetArrays& arrays = *train.arrays;
  const TargetArrays::Summary& summary = arrays.summary;
  const Shape shape = arrays.shape();
  if (!options.regression && !options.binary && shape.size() == 1) {
    const bool may_be_one_hot = arrays.columns.empty() && summary.least >= 0 && summary.most <= 1;
    if (may_be_one_hot && summary.not_one_hot == 0) {
      if (options.classes == 0) schema.classes = shape[0];
      return;
    }
    // A few such rows are more likely damage than a sign of several labels.
    if (may_be_one_hot && summary.quantities == 0 &&
        (summary.not_one_hot == 1 || 10 * summary.not_one_hot < arrays.array->rows()))
      reject_not_one_hot(train);
    schema.binary = options.may_be_binary && are_zeros_and_ones(summary);
    options.regression = options.quantities == DataOptions::Quantities::kRegress;
    if (may_be_one_hot && summary.quantities > 0 && !options.regression) reject_not_one_hot(train);
  }
  options.regression = options.regression || schema.binary;
  if (!options.regression && !arrays.columns.empty()) {
    reject_file(train.source,
                "has several targets, but a cross-entropy takes one; set loss = \"mse\" or "
                "\"binary-cross-entropy\" in a model file, or use --model mlp");
  }
  schema.target_shape = shape;
  schema.target_columns = arrays.columns;
}

}  // namespace

void choose_target_form(const Labels& train, DataOptions& options, Schema& schema) {
  choose_arrays(train, options, schema);
  if (!schema.target_shape.empty() && (schema.binary || !options.regression)) {
    schema.ignored_labels =
        options.ignored_labels.value_or(usual_ignored_labels(*train.arrays, options));
  } else if (options.ignored_labels && !options.ignored_labels->empty()) {
    reject_file(train.source,
                "has no array of classes or answers for each sample, which --ignore-labels is for");
  }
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
  for (const double value : schema.ignored_labels) values.erase(value);
  if (options.classes == 0 && values.size() > kFewValues && values.size() <= 256 &&
      *values.rbegin() == 255) {
    reject_file(
        splits[0]->source,
        fmt::format(
            "its masks have {} values up to 255, as a picture's soft edges have; threshold them, "
            "or use a binary cross-entropy, or give --classes 256 if they are classes",
            values.size()));
  }
  schema.classes = options.classes > 0 ? options.classes : std::ssize(values);
  if (schema.classes < 2) reject_file(splits[0]->source, "has only one class");
  if (options.classes > 0 ||
      (*values.begin() == 0 && *values.rbegin() < static_cast<double>(values.size())))
    return;
  for (const double value : values) schema.class_names.push_back(class_name_for(value));
}

Scale scale_of_pictures(const TargetArrays& arrays) {
  if (arrays.shape().size() < 2 || !are_grey_levels(arrays)) return {};
  return {0, readers::white_level_for(arrays.summary.most)};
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
      scales_(schema.target == Scale() ? schema.target_scales : std::vector{schema.target}),
      ignored_(schema.ignored_labels),
      least_(labels.arrays->summary.least) {
  std::vector<double> values = labels.arrays->distinct;
  std::erase_if(values, [&](double value) { return has(ignored_, value); });
  if (schema.binary) scale_answers(labels, values);
  if (schema.classes == 0) return;
  require_classes(labels);
  const Targets targets = targets_of({.source = labels.source,
                                      .values = values,
                                      .place = [](std::size_t /*index*/) { return "some places"; }},
                                     schema);
  classes_.assign(static_cast<std::size_t>(labels.arrays->summary.most - least_) + 1, -1);
  for (std::int64_t index = 0; index < std::ssize(values); ++index)
    classes_[static_cast<std::size_t>(values[index] - least_)] =
        static_cast<std::int32_t>(targets(index));
}

void ArrayTargets::scale_answers(const Labels& labels, const std::vector<double>& values) {
  const TargetArrays::Summary& summary = labels.arrays->summary;
  const auto is_answer = [](double value) { return value >= 0 && value <= 1; };
  if (summary.quantities == 0 ? std::all_of(values.begin(), values.end(), is_answer)
                              : is_answer(summary.least) && is_answer(summary.most))
    return;
  if (!ignored_.empty() || summary.most > 255 || !are_grey_levels(*labels.arrays)) {
    reject_file(labels.source,
                fmt::format("its targets run from {:g} to {:g}, but a binary "
                            "cross-entropy takes 0 to 1, or grey levels with 255 for yes",
                            summary.least, summary.most));
  }
  scales_ = {{0, 255}};
}

std::vector<TensorSpec> ArrayTargets::tensors() const {
  if (ignored_.empty()) return {spec_};
  return {spec_, {TensorSpec::kWeight, spec_.shape}};
}

void ArrayTargets::read(std::int64_t index, std::span<const BufferView> tensors) const {
  const BufferView target = tensors[0];
  if (spec_.classes == 0 && scales_.empty() && ignored_.empty())
    return array_->read({index, index + 1}, target.as<float>());
  const std::vector<double> values = array_->numbers<double>({index, index + 1});
  if (!ignored_.empty()) {
    std::transform(values.begin(), values.end(), tensors[1].as<float>().begin(),
                   [&](double value) { return has(ignored_, value) ? 0.0F : 1.0F; });
  }
  if (spec_.classes > 0) {
    std::transform(values.begin(), values.end(), target.as<std::int32_t>().begin(),
                   [&](double value) { return class_of(value); });
    return;
  }
  const std::span<float> numbers = target.as<float>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Scale scale = scales_.empty() ? Scale() : scales_[i % scales_.size()];
    numbers[i] = static_cast<float>((values[i] - scale.mean) / scale.deviation);
  }
}

/// A file that has changed since its scan may hold anything. The loader refuses a -1 that has a
/// weight.
std::int32_t ArrayTargets::class_of(double value) const {
  const double place = value - least_;
  return place >= 0 && place < static_cast<double>(classes_.size())
             ? classes_[static_cast<std::size_t>(place)]
             : -1;
}

}  // namespace halay
