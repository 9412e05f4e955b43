#pragma once

#include "core/data/readers/readers.h"

namespace halay {

/// Gives a reader's `samples` the targets and the ids of `split`, as `schema` says. Without labels,
/// each target is one 0.
DatasetPointer labelled(DatasetPointer samples, const readers::RawSplit& split,
                        const Schema& schema);

}  // namespace halay
