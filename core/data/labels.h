#pragma once

#include <cmath>
#include <functional>

#include "core/base/shared_values.h"
#include "core/data/readers/array.h"
#include "halay/data/open.h"

namespace halay {

/// Targets that have several values for each sample, and what one pass has found out about them.
struct TargetArrays {
  struct Summary {
    double least = INFINITY;
    double most = -INFINITY;
    /// The count of rows that are not one 1 among zeros, and the first of them.
    std::int64_t not_one_hot = 0;
    std::int64_t first_not_one_hot = INT64_MAX;
    /// The count of values that are no whole number, or too large to be a class.
    std::int64_t quantities = 0;
    std::uint64_t checksum = 0;
  };

  readers::ArrayPointer array;
  Summary summary;
  /// The values that can be classes, in ascending order.
  std::vector<double> distinct;
  /// The names of a table's target columns.
  std::vector<std::string> columns;

  Shape shape() const { return {array->shape().begin() + 1, array->shape().end()}; }
};

/// The labels of one split, as its file stores them.
struct Labels {
  Path source;
  /// Holds one value for each sample, or nothing if labels were not requested. For rows of targets,
  /// it is the place of each row's 1, until `settle_targets` has kept either these or `arrays`.
  SharedValues<double> values;
  /// If this list is not empty, the labels are names, and `values` are indices into it.
  std::vector<std::string> names;
  /// Describes a sample's position for error messages. If it is unset, messages say "index 7".
  std::function<std::string(std::size_t)> place;
  std::optional<TargetArrays> arrays;

  std::string checksum() const;
};

/// Returns whether the labels are regression targets, such as prices, and not class numbers. Throws
/// InputError if they could be either.
bool are_quantities(const Labels& labels);

/// Sets `schema`'s classes from the training labels, unless it already has classes. Numeric labels
/// in `others` count too. `schema.sample` must already be set.
void find_classes(const Labels& train, const std::vector<const Labels*>& others,
                  const DataOptions& options, Schema& schema);

/// Returns the name of the class that a number stands for.
std::string class_name_for(double label);

/// Parses a class name as a number. Returns nothing if the name is not one.
std::optional<double> number_in_name(const std::string& name);

/// Returns whether at least one class has a name that is not a number.
bool has_worded_classes(const Schema& schema);

/// Gives the target of the sample at an index.
using Targets = std::function<double(std::int64_t)>;

/// Converts the labels to `schema`'s class indices, or to standardised regression targets. The
/// result is empty if there are no labels. Throws InputError for a label that is not among the
/// classes.
Targets targets_of(const Labels& labels, const Schema& schema);

/// Returns, for each class of `now`, the index of the same class in `earlier`, or -1 if it has
/// none.
std::vector<std::int64_t> match_classes(const Schema& now, const Schema& earlier);

}  // namespace halay
