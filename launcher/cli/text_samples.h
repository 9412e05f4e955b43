#pragma once

#include "halay/comm/communicator.h"
#include "halay/data/dataset.h"
#include "halay/graph/model.h"

namespace halay::cli {

/// Prints how a model of words continues the test split's start, at three temperatures.
void print_text_samples(const Communicator& world, Model& model, const DataSplits& data,
                        std::int64_t step, bool json);

}  // namespace halay::cli
