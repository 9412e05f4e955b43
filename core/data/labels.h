#pragma once

#include <functional>

#include "halay/data/open.h"

namespace halay {

/// Labels as a file holds them.
struct Labels {
  Path source;
  /// One for each sample; none if labels were not asked for.
  std::vector<double> values;
  /// If not empty, the labels are names, and `values` are places in this list.
  std::vector<std::string> names;
  /// For messages. By default, "index 7".
  std::function<std::string(std::size_t)> place;
};

/// Whether the labels are numbers on a scale, such as prices, and not numbers of classes. Throws
/// InputError if they could be either.
bool are_quantities(const Labels& labels);

/// Settles `schema`'s classes, unless it has them, from the labels of the training split, and for
/// numbers also from those of `others`. The schema must have its sample's shape.
void find_classes(const Labels& train, const std::vector<const Labels*>& others,
                  const DataOptions& options, Schema& schema);

/// The number that a class's name spells, if it does.
std::optional<double> number_in_name(const std::string& name);

/// Whether the classes have names, and not all of those are numbers.
bool has_worded_classes(const Schema& schema);

/// The labels as `schema`'s class numbers, or as its standardised targets. Throws InputError for
/// one that is not among its classes.
std::vector<double> targets_of(const Labels& labels, const Schema& schema);

/// For each of `now`'s classes, the same class in `earlier`, or -1.
std::vector<std::int64_t> match_classes(const Schema& now, const Schema& earlier);

}  // namespace halay
