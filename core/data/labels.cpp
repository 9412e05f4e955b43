#include "core/data/labels.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/unicode.h"

namespace halay {
namespace {

constexpr std::int64_t kMostClasses = 1 << 20;

[[noreturn]] void reject_label(const Labels& labels, std::size_t index, std::string_view cause) {
  const double value = labels.values[index];
  reject_file(
      labels.source,
      fmt::format("label {} at {} {}",
                  labels.names.empty()
                      ? fmt::format("{}", value)
                      : quoted_start(labels.names[static_cast<std::size_t>(value)]),
                  labels.place ? labels.place(index) : fmt::format("index {}", index), cause));
}

void require_range(const Labels& labels, std::int64_t classes, std::string_view hint = "") {
  for (std::size_t index = 0; index < labels.values.size(); ++index) {
    const double value = labels.values[index];
    if (value != std::floor(value)) {
      reject_label(labels, index,
                   "is not a class number; to predict numbers, set loss = \"mse\" in a model file");
    }
    if (value < 0) reject_label(labels, index, "is out of range: class numbers start at 0");
    if (value >= static_cast<double>(classes)) {
      reject_label(labels, index, fmt::format("is out of range 0 to {}{}", classes - 1, hint));
    }
  }
}

std::int64_t count_numbered_classes(const Labels& train, const Labels* test, std::int64_t likely) {
  std::map<std::int64_t, std::int64_t> uses;
  std::int64_t labels = 0;
  for (const Labels* split : {&train, test}) {
    if (split == nullptr || !split->names.empty()) continue;
    require_range(*split, kMostClasses);
    for (const double value : split->values) ++uses[static_cast<std::int64_t>(value)];
    labels += std::ssize(split->values);
  }
  const std::int64_t classes = uses.empty() ? 0 : uses.rbegin()->first + 1;
  // A small sample may miss some of the weights' classes, but data with far fewer is another task.
  const bool has_gaps = std::ssize(uses) < classes || classes < 2;
  if (has_gaps && classes <= likely && likely <= std::max<std::int64_t>(2 * classes, 10))
    return likely;

  // From 10 on, a class that is used less than twice ends the plausible ones. A few labels beyond
  // it are more likely damage than classes.
  std::int64_t plausible = 10;
  while (uses.contains(plausible) && uses[plausible] > 1) ++plausible;
  std::int64_t beyond = 0;
  for (auto use = uses.lower_bound(plausible); use != uses.end(); ++use) beyond += use->second;
  if (beyond > 0 && 10 * beyond <= labels && classes != likely) {
    const std::int64_t usual = std::prev(uses.lower_bound(plausible))->first + 1;
    const std::string hint =
        fmt::format(", where nearly all others lie; if it is meant, give --classes {}", classes);
    require_range(train, usual, hint);
    require_range(*test, usual, hint);
  }
  return std::max<std::int64_t>(classes, 2);
}

}  // namespace

void find_classes(const Labels& train, const Labels* test, const DataOptions& options,
                  Schema& schema) {
  if (options.regression || schema.classes > 0) return;
  if (train.names.empty()) {
    schema.classes = options.classes > 0
                         ? options.classes
                         : count_numbered_classes(train, test, options.likely_classes);
    return;
  }
  schema.class_names = train.names;
  std::sort(schema.class_names.begin(), schema.class_names.end());
  while (std::ssize(schema.class_names) < options.classes)
    schema.class_names.push_back(std::to_string(schema.class_names.size()));
  schema.classes = std::ssize(schema.class_names);
  if (options.classes > 0 && schema.classes > options.classes) {
    reject_file(train.source, fmt::format("has {} classes, but the model has {}", schema.classes,
                                          options.classes));
  }
  if (schema.classes < 2) reject_file(train.source, "has only one class");
}

void number_labels(Labels& labels, const Schema& schema) {
  if (labels.values.empty()) return;
  if (schema.classes == 0) {
    if (!labels.names.empty())
      reject_label(labels, 0, "is not a number, which this model predicts");
    for (std::size_t index = 0; index < labels.values.size(); ++index) {
      if (!std::isfinite(static_cast<float>(labels.values[index])))
        reject_label(labels, index, "is not finite");
    }
    return;
  }
  if (labels.names.empty()) return require_range(labels, schema.classes);

  // A model that knows its classes by number takes names in sorted order.
  std::vector<std::string> order = schema.class_names.empty() ? labels.names : schema.class_names;
  if (schema.class_names.empty()) std::sort(order.begin(), order.end());
  std::map<std::string_view, std::int64_t> numbers;
  for (std::int64_t number = 0; number < std::min(std::ssize(order), schema.classes); ++number)
    numbers.emplace(order[number], number);
  for (std::size_t index = 0; index < labels.values.size(); ++index) {
    const auto found = numbers.find(labels.names[static_cast<std::size_t>(labels.values[index])]);
    if (found == numbers.end())
      reject_label(labels, index, "is not among the classes of the training data");
    labels.values[index] = static_cast<double>(found->second);
  }
}

}  // namespace halay
