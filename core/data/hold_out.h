#pragma once

#include <span>
#include <vector>

#include "core/data/rows.h"
#include "halay/data/dataset.h"

// These functions choose validation samples by their content. `digests` has one hash for each
// sample. `classes` has each sample's class, and is empty for a regression.
namespace halay {

struct RowSplit {
  Rows train;
  Rows validation;
};

/// Returns a hash of each sample's tensors other than its target and weight. Samples that share
/// only one of several inputs, such as a user's id, thus get different hashes.
std::vector<std::uint64_t> digests_of(const Dataset& samples);

/// Returns a text that identifies the samples in any order, for `HoldOut::source`.
std::string identity_of(std::span<const std::uint64_t> digests);

/// Splits the samples by `rule`, and adds to the rule the exceptions that this data needs. The
/// validation part is empty if no class can spare a sample.
RowSplit hold_out(std::span<const std::uint64_t> digests, std::span<const double> classes,
                  HoldOut& rule);

/// Holds out part `fold` of `rows`. Duplicates stay together, and each class is spread evenly.
RowSplit fold_by_content(const Rows& rows, std::span<const std::uint64_t> digests,
                         std::span<const double> classes, std::int64_t folds, std::int64_t fold);

/// Holds out the last `share` of `count` samples, and at least one.
RowSplit hold_out_end(std::int64_t count, double share);

}  // namespace halay
