#include "core/data/labels.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay {
namespace {

constexpr std::int64_t kMostClasses = 1 << 20;
constexpr std::size_t kFewValues = 20;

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

/// Maps each numeric label to the number of samples that have it.
using LabelCounts = std::map<double, std::int64_t>;
using Splits = std::vector<const Labels*>;

LabelCounts count_labels(const Splits& splits) {
  LabelCounts counts;
  for (const Labels* split : splits) {
    for (const double value : split->values) ++counts[value];
  }
  return counts;
}

bool are_class_numbers(const LabelCounts& counts) {
  return std::all_of(counts.begin(), counts.end(), [](const auto& entry) {
    return entry.first >= 0 && entry.first < kMostClasses && entry.first == std::floor(entry.first);
  });
}

bool is_whole(double value) { return value == std::floor(value); }

bool look_like_quantities(const LabelCounts& counts) {
  const auto is_fraction = [](const auto& entry) { return !is_whole(entry.first); };
  if (std::any_of(counts.begin(), counts.end(), is_fraction)) return true;
  // A large set of class labels is numbered from 0 or 1, and has few gaps.
  const bool are_numbered = are_class_numbers(counts) && counts.begin()->first <= 1 &&
                            3 * static_cast<double>(counts.size()) >= 2 * counts.rbegin()->first;
  return counts.size() > kFewValues && !are_numbered;
}

/// Returns whether the labels look like a subset of the `likely` classes that the weights have. A
/// small data set may miss some of them, but one with far fewer classes is a different task.
bool fit_likely_classes(const LabelCounts& counts, std::int64_t likely) {
  if (!are_class_numbers(counts)) return false;
  const auto classes = static_cast<std::int64_t>(counts.rbegin()->first) + 1;
  const bool has_gaps = std::ssize(counts) < classes || classes < 2;
  return has_gaps && classes <= likely && likely <= std::max<std::int64_t>(2 * classes, 10);
}

std::int64_t count_numbered_classes(const Splits& splits, const LabelCounts& counts,
                                    std::int64_t likely) {
  std::int64_t labels = 0;
  for (const Labels* split : splits) {
    require_range(*split, kMostClasses);
    labels += std::ssize(split->values);
  }
  const auto classes = static_cast<std::int64_t>(counts.rbegin()->first) + 1;

  // The plausible classes end at the first number from 10 up that fewer than two samples have. If
  // only a few labels lie beyond it, they are more likely corrupt data than classes.
  double plausible = 10;
  while (counts.contains(plausible) && counts.at(plausible) > 1) ++plausible;
  std::int64_t beyond = 0;
  for (auto entry = counts.lower_bound(plausible); entry != counts.end(); ++entry)
    beyond += entry->second;
  if (beyond > 0 && 10 * beyond <= labels && classes != likely) {
    const auto usual =
        static_cast<std::int64_t>(std::prev(counts.lower_bound(plausible))->first) + 1;
    const std::string hint = fmt::format(
        ", where nearly all others lie; if it really is a class, give --classes {}", classes);
    for (const Labels* split : splits) require_range(*split, usual, hint);
  }
  return std::max<std::int64_t>(classes, 2);
}

/// A label that occurs once, far above all the others, is more likely a typo than a class.
void refuse_outlier_label(const Splits& splits, const LabelCounts& counts) {
  const auto [highest, count] = *counts.rbegin();
  if (count > 1 || highest < std::max(10.0, 3 * std::next(counts.rbegin())->first)) return;
  for (const Labels* split : splits) {
    const auto* found = std::find(split->values.begin(), split->values.end(), highest);
    if (found == split->values.end() || splits[0]->values.size() < 10) continue;
    reject_label(*split, found - split->values.begin(),
                 "is out of range of all others; if it really is a class, give --target classes");
  }
}

void find_numeric_classes(const Splits& splits, const DataOptions& options, Schema& schema) {
  const LabelCounts counts = count_labels(splits);
  const bool is_meant = options.quantities == DataOptions::Quantities::kClassify;
  const bool are_signs = counts.size() == 2 && counts.contains(-1) && counts.contains(1);
  // For a table, the classes are the distinct labels. For images, a label is the class's index, so
  // an unused number is still a class, and -1 is refused because it marks a missing label.
  const bool by_value = schema.format > 1 && counts.size() > 1 &&
                        (schema.sample.size() == 1 || are_signs || is_meant);
  if (fit_likely_classes(counts, options.likely_classes)) {
    schema.classes = options.likely_classes;
  } else if (!by_value) {
    schema.classes = count_numbered_classes(splits, counts, options.likely_classes);
  } else {
    if (!is_meant && look_like_quantities(counts)) {
      reject_file(splits[0]->source,
                  fmt::format("its labels take {} values from {:g} to {:g}, which looks like a "
                              "regression; use --model mlp, or set loss = \"mse\" in a model file, "
                              "or give --target classes",
                              counts.size(), counts.begin()->first, counts.rbegin()->first));
    }
    if (!is_meant) refuse_outlier_label(splits, counts);
    schema.classes = std::ssize(counts);
    if (are_class_numbers(counts) && counts.rbegin()->first < static_cast<double>(counts.size()))
      return;
    for (const auto& entry : counts) schema.class_names.push_back(class_name_for(entry.first));
  }
}

/// Finds a class by its name, or by the numeric value of its name.
class ClassIndex {
 public:
  explicit ClassIndex(const Schema& schema) {
    for (std::int64_t index = 0; index < schema.classes; ++index) {
      const std::string name = schema.class_name(index);
      by_name_.emplace(name, index);
      if (const std::optional<double> number = number_in_name(name))
        by_number_.emplace(*number, index);
    }
  }

  /// Both overloads return -1 if there is no such class.
  std::int64_t find(double number) const {
    const auto found = by_number_.find(number);
    return found == by_number_.end() ? -1 : found->second;
  }
  std::int64_t find(const std::string& name) const {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
    const std::optional<double> number = number_in_name(name);
    return number ? find(*number) : -1;
  }

 private:
  std::map<std::string, std::int64_t> by_name_;
  std::map<double, std::int64_t> by_number_;
};

bool has_words(const std::vector<std::string>& names) {
  return !std::all_of(names.begin(), names.end(), number_in_name);
}

Targets standardised(const Labels& labels, const Scale& scale) {
  if (!labels.names.empty()) reject_label(labels, 0, "is not a number, which this model predicts");
  auto target = [values = labels.values, scale](std::int64_t index) {
    return (values[index] - scale.mean) / scale.deviation;
  };
  for (std::int64_t index = 0; index < std::ssize(labels.values); ++index) {
    if (!std::isfinite(static_cast<float>(target(index))))
      reject_label(labels, index, "is not finite");
  }
  return target;
}

/// Names the classes of a model that knows them only by number, using the labels in sorted order.
Schema with_names_of(const Labels& labels, Schema schema) {
  if (std::ssize(labels.names) != schema.classes) {
    reject_file(labels.source,
                fmt::format("has {} named classes, but the weights have {} without names, so they "
                            "cannot be matched; give data with all classes, or name each by its "
                            "number",
                            labels.names.size(), schema.classes));
  }
  schema.class_names = labels.names;
  std::sort(schema.class_names.begin(), schema.class_names.end());
  return schema;
}

}  // namespace

std::string Labels::checksum() const {
  Checksum all;
  for (const std::string& name : names) all.add(std::as_bytes(std::span(name)));
  if (arrays) all.add(std::as_bytes(std::span(&arrays->summary.checksum, 1)));
  return all.add(std::as_bytes(std::span(values))).text();
}

bool are_quantities(const Labels& labels) {
  if (!labels.names.empty() || labels.values.empty()) return false;
  // Counting fractions would take memory for each sample.
  if (!std::all_of(labels.values.begin(), labels.values.end(), is_whole)) return true;
  const LabelCounts counts = count_labels({&labels});
  if (look_like_quantities(counts)) return true;
  if (counts.size() <= kFewValues) return false;
  reject_file(
      labels.source,
      fmt::format("its labels from {:g} to {:g} may be classes or counts; give --target classes or "
                  "--target number",
                  counts.begin()->first, counts.rbegin()->first));
}

void find_classes(const Labels& train, const std::vector<const Labels*>& others,
                  const DataOptions& options, Schema& schema) {
  if (schema.classes > 0) return;
  if (train.names.empty()) {
    Splits splits{&train};
    std::copy_if(others.begin(), others.end(), std::back_inserter(splits),
                 [](const Labels* split) { return split->names.empty(); });
    schema.classes = options.classes;
    if (schema.classes == 0) find_numeric_classes(splits, options, schema);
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

/// Prints the label without an exponent. `number_in_name` rejects exponents, because a name such as
/// "1e5" may be a word.
std::string class_name_for(double label) {
  std::array<char, 512> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), label + 0.0,
                                       std::chars_format::fixed)
                             .ptr};
}

std::optional<double> number_in_name(const std::string& name) {
  if (const std::string word = lower_case(name); word == "true" || word == "false")
    return word == "true" ? 1 : 0;
  double number = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data(), end, number, std::chars_format::fixed);
  return error == std::errc() && stop == end && std::isfinite(number) ? std::optional(number)
                                                                      : std::nullopt;
}

bool has_worded_classes(const Schema& schema) { return has_words(schema.class_names); }

Targets targets_of(const Labels& labels, const Schema& schema) {
  if (labels.values.empty()) return {};
  if (schema.classes == 0) return standardised(labels, schema.target);
  if (labels.names.empty() && (schema.class_names.empty() || has_worded_classes(schema))) {
    require_range(labels, schema.classes);
    return [values = labels.values](std::int64_t index) { return values[index]; };
  }
  const bool needs_names = schema.class_names.empty() && has_words(labels.names);
  const ClassIndex classes(needs_names ? with_names_of(labels, schema) : schema);
  std::map<double, std::int64_t> class_of;
  for (std::size_t index = 0; index < labels.values.size(); ++index) {
    const double value = labels.values[index];
    const auto [entry, is_new] = class_of.try_emplace(value);
    if (!is_new) continue;
    entry->second = labels.names.empty()
                        ? classes.find(value)
                        : classes.find(labels.names[static_cast<std::size_t>(value)]);
    if (entry->second < 0)
      reject_label(labels, index, "is not among the classes of the training data");
  }
  return [values = labels.values, class_of = std::move(class_of)](std::int64_t index) {
    return static_cast<double>(class_of.at(values[index]));
  };
}

std::vector<std::int64_t> match_classes(const Schema& now, const Schema& earlier) {
  // If one side has numbered classes and the other has as many named ones, they match by position.
  // Evaluation matches such data in the same way.
  const bool by_place =
      now.classes == earlier.classes && ((now.class_names.empty() && has_worded_classes(earlier)) ||
                                         (earlier.class_names.empty() && has_worded_classes(now)));
  const ClassIndex classes(earlier);
  std::vector<std::int64_t> matches(now.classes);
  for (std::int64_t index = 0; index < now.classes; ++index)
    matches[index] = by_place ? index : classes.find(now.class_name(index));
  return matches;
}

}  // namespace halay
