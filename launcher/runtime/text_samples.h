#pragma once

#include "halay/comm/communicator.h"
#include "halay/data/dataset.h"
#include "halay/graph/model.h"

namespace halay {

/// Prints how a model of words continues the first of `prompts`, at three temperatures.
void print_text_samples(const Communicator& world, Model& model, const Dataset& prompts,
                        const Schema& schema, std::int64_t step, bool json);

}  // namespace halay
