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

/// Settles `schema`'s classes, unless it has them, from the labels of the training split and of
/// the optional test split.
void find_classes(const Labels& train, const Labels* test, const DataOptions& options,
                  Schema& schema);

/// Turns labels into `schema`'s class numbers. Throws InputError for one that is not among them.
void number_labels(Labels& labels, const Schema& schema);

}  // namespace halay
