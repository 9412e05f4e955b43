#pragma once

#include "core/data/labels.h"
#include "core/data/workers.h"

namespace halay::readers {

/// Reads an array's labels, or scans its targets if a row has several. Collective.
Labels labels_of(const ArrayPointer& array, const Workers& workers = {});

}  // namespace halay::readers
