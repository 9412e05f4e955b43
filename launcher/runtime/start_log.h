#pragma once

#include "halay/comm/split.h"
#include "halay/context.h"
#include "halay/data/dataset.h"
#include "halay/graph/parameters.h"
#include "launcher/settings/flags.h"

// Parts of what `train` logs before its first step.
namespace halay {

/// "900 training and 100 validation samples of 28x28x1".
std::string describe_splits(const DataSplits& data);

void log_split(const Split& split, const ParameterLayout& layout);

/// Says where --compression does not work as one may expect.
void log_compression(const Flags& flags, const Context& job);

}  // namespace halay
