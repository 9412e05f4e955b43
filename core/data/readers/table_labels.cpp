#include "core/data/readers/table_labels.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/text.h"
#include "core/data/readers/csv.h"
#include "core/io/unicode.h"

namespace halay::readers {
namespace {

/// Throws an InputError about the first row whose label is `labels.names[place]`.
[[noreturn]] void reject_name(const Labels& labels, std::size_t place, std::string_view cause) {
  const auto* row = std::find(labels.values.begin(), labels.values.end(), place);
  throw InputError(fmt::format("label {} at {} {}", quoted_start(labels.names[place]),
                               labels.place(row - labels.values.begin()), cause));
}

void refuse_missing(const Labels& labels) {
  // This list is shorter than the one for inputs, because "none" or "?" may well be a class.
  static const std::set<std::string> marks{"#N/A", "<NA>", "N/A", "NA",  "NULL",
                                           "NaN",  "n/a",  "nan", "null"};
  for (std::size_t place = 0; place < labels.names.size(); ++place) {
    if (marks.contains(labels.names[place]))
      reject_name(labels, place,
                  "stands for no label; remove the row, or give --target classes if it is one");
  }
}

void refuse_two_spellings(const Labels& labels) {
  std::map<std::string, std::string_view> spellings;
  for (std::size_t place = 0; place < labels.names.size(); ++place) {
    const auto [earlier, is_new] =
        spellings.emplace(folded(labels.names[place]), labels.names[place]);
    // Single letters that differ in case, such as "a" and "A", are separate classes.
    if (is_new || earlier->first.size() < 2) continue;
    reject_name(labels, place,
                fmt::format("differs from {} only in case; spell a class one way",
                            quoted_start(earlier->second)));
  }
}

bool are_booleans(const std::vector<std::string>& names) {
  return names.size() == 2 && lower_case(std::min(names[0], names[1])) == "false" &&
         lower_case(std::max(names[0], names[1])) == "true";
}

}  // namespace

void parse_labels(Labels& labels, char decimal_mark, const Request& request) {
  const DataOptions& options = request.options;
  const bool are_meant = options.quantities == DataOptions::Quantities::kClassify;
  const bool is_new = !options.known && request.format() > 1 && !options.regression;
  if (is_new && !are_meant) refuse_missing(labels);
  std::vector<std::optional<double>> numbers;
  numbers.reserve(labels.names.size());
  for (const std::string& name : labels.names) numbers.push_back(parse_number(name, decimal_mark));
  const auto count = std::count_if(labels.values.begin(), labels.values.end(), [&](double place) {
    return numbers[static_cast<std::size_t>(place)].has_value();
  });
  const bool are_words =
      (options.known && has_worded_classes(*options.known) && !options.known->columns.empty()) ||
      (is_new && are_booleans(labels.names)) || (are_meant && count < std::ssize(labels.values)) ||
      (!options.regression && 4 * count <= 3 * std::ssize(labels.values));
  if (are_words) return refuse_two_spellings(labels);

  if (const auto word = std::find(numbers.begin(), numbers.end(), std::nullopt);
      word != numbers.end()) {
    reject_name(
        labels, word - numbers.begin(),
        options.regression
            ? "is not a number"
            : "is not a number, as most others are; if it is a class, give --target classes");
  }
  std::vector<double> values(labels.values.begin(), labels.values.end());
  for (double& value : values) value = numbers[static_cast<std::size_t>(value)].value();
  labels.values = std::move(values);
  labels.names.clear();
}

void refuse_row_of_totals(const Labels& labels) {
  const std::int64_t last = std::ssize(labels.values) - 1;
  constexpr std::int64_t kLeastRows = 10;
  if (last < kLeastRows || !labels.names.empty()) return;
  const auto first_target = [&](std::int64_t row) {
    return labels.arrays ? labels.arrays->array->numbers<double>({row, row + 1})[0]
                         : labels.values[row];
  };
  double sum = 0;
  double largest = 0;
  for (std::int64_t row = 0; row < last; ++row) {
    const double target = first_target(row);
    sum += target;
    largest = std::max(largest, std::abs(target));
  }
  // The cells may be rounded. A total that is no outlier could as well be chance.
  const double total = first_target(last);
  if (std::abs(total) > 3 * largest && std::abs(total - sum) <= 1e-3 * std::abs(total))
    throw InputError("its last row holds the sum of the targets above; remove that row of totals");
}

}  // namespace halay::readers
