#pragma once

#include "halay/data/dataset.h"
#include "halay/graph/graph.h"
#include "launcher/settings/run_settings.h"

namespace halay {

/// Applies --freeze, --label-smoothing and --class-weights to `graph`, and returns the training
/// split with the weights. Throws InputError for a flag that does not fit the model.
DatasetPointer apply_fine_tuning(const RunSettings& settings, const DataSplits& data, Graph& graph);

}  // namespace halay
