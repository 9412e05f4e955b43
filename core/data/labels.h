#pragma once

#include <functional>

#include "halay/data/open.h"

namespace halay {

/// The labels of one split, as its file stores them.
struct Labels {
  Path source;
  /// Holds one value for each sample, or nothing if labels were not requested.
  std::vector<double> values;
  /// If this list is not empty, the labels are names, and `values` are indices into it.
  std::vector<std::string> names;
  /// Describes a sample's position for error messages. If it is unset, messages say "index 7".
  std::function<std::string(std::size_t)> place;
};

/// Returns whether the labels are regression targets, such as prices, and not class numbers. Throws
/// InputError if they could be either.
bool are_quantities(const Labels& labels);

/// Sets `schema`'s classes from the training labels, unless it already has classes. Numeric labels
/// in `others` count too. `schema.sample` must already be set.
void find_classes(const Labels& train, const std::vector<const Labels*>& others,
                  const DataOptions& options, Schema& schema);

/// Parses a class name as a number. Returns nothing if the name is not one.
std::optional<double> number_in_name(const std::string& name);

/// Returns whether at least one class has a name that is not a number.
bool has_worded_classes(const Schema& schema);

/// Converts the labels to `schema`'s class indices, or to standardised regression targets. Throws
/// InputError for a label that is not among the classes.
std::vector<double> targets_of(const Labels& labels, const Schema& schema);

/// Returns, for each class of `now`, the index of the same class in `earlier`, or -1 if it has
/// none.
std::vector<std::int64_t> match_classes(const Schema& now, const Schema& earlier);

}  // namespace halay
