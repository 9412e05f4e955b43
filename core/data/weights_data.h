#pragma once

#include "core/data/workers.h"
#include "halay/data/open.h"

namespace halay {

/// As `open_test_data`, or without `labels` as `open_inputs`. Collective. Weights of format 1 do
/// not say which data they held out of; `format_1_training` is their run's fingerprint of it, or
/// empty.
DataSplits open_for_weights(const Path& path, const DataOptions& options, bool labels,
                            const Workers& workers = {}, const std::string& format_1_training = "");

}  // namespace halay
