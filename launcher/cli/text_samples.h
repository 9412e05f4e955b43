#pragma once

#include "core/comm/communicator.h"
#include "core/data/dataset.h"
#include "core/graph/model.h"

namespace halay::cli {

/// Prints how a model of words continues the test split's start, at three temperatures.
void print_text_samples(const Communicator& world, Model& model, const DataSplits& data,
                        std::int64_t step, bool json);

}  // namespace halay::cli
