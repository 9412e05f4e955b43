#pragma once

#include <span>
#include <vector>

#include "halay/data/dataset.h"

// Choosing samples to validate with, by their content. `digests` has one hash for each sample,
// equal for copies. `classes` has each one's class, and is empty for a regression.
namespace halay {

/// Indices of samples, rising.
using Rows = std::vector<std::int64_t>;

struct RowSplit {
  Rows train;
  Rows validation;
};

Rows all_rows(std::int64_t count);

/// A hash of each sample's values.
std::vector<std::uint64_t> digests_of(const Dataset& samples);

/// For `HoldOut::source`.
std::string identity_of(std::span<const std::uint64_t> digests);

/// Follows `rule`, and adds to it the exceptions that this data needs. The validation part is empty
/// if no class can spare a sample.
RowSplit hold_out(std::span<const std::uint64_t> digests, std::span<const double> classes,
                  HoldOut& rule);

/// Part `fold` of `rows`, with copies together and each class spread evenly over the parts.
RowSplit fold_by_content(const Rows& rows, std::span<const std::uint64_t> digests,
                         std::span<const double> classes, std::int64_t folds, std::int64_t fold);

/// The last `share` of `count` samples, and at least one.
RowSplit hold_out_end(std::int64_t count, double share);

}  // namespace halay
