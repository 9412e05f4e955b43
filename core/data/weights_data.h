#pragma once

#include "core/data/workers.h"
#include "halay/data/open.h"

namespace halay {

/// Opens data for saved weights: as `open_test_data` does if `labels` is true, and otherwise as
/// `open_inputs` does. Weights of data format 1 do not record which data their validation split was
/// held out from. For them, `format_1_training` is the run's fingerprint of its training split, or
/// empty if that is unknown. Collective.
DataSplits open_for_weights(const Path& path, const DataOptions& options, bool labels,
                            const Workers& workers = {}, const std::string& format_1_training = "");

}  // namespace halay
